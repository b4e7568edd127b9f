// A camera's live picture. A stale one is labelled as such.

import { get, path } from "./api.js";
import { h, redraw } from "./dom.js";
import { icon } from "./icons.js";
import { live } from "./live.js";

const STALE_MS = 5000;
// A browser opens six connections to a server, and the status must never wait for one.
const MOST_AT_ONCE = 3;

/** Whether live pictures have the flow drawn on them. Each browser remembers its own choice. */
export const arrows = {
  shown: localStorage.getItem("arrows") !== "off",
  toggle() {
    this.shown = !this.shown;
    localStorage.setItem("arrows", this.shown ? "on" : "off");
  },
};

const waiting = new Set();
let fetching = 0;

function fetchNext() {
  for (const picture of waiting) {
    if (fetching >= MOST_AT_ONCE) return;
    waiting.delete(picture);
    fetching += 1;
    picture.renew().finally(() => {
      fetching -= 1;
      fetchNext();
    });
  }
}

export class LivePicture {
  #image = new Image();
  #renewedAt = null;
  #refusal = "";
  #busy = false;

  constructor(page, scene, camera, everyMs = 500) {
    this.address = path`/scenes/${scene}/cameras/${camera}/picture`;
    this.#image.alt = `Live picture of ${camera}`;
    this.#image.draggable = false;
    const want = () => {
      if (this.#busy || live.stale || document.hidden || !this.#inSight()) return;
      waiting.add(this);
      fetchNext();
    };
    const timers = [setTimeout(want), setInterval(want, everyMs)];
    page.signal.addEventListener("abort", () => {
      timers.forEach(clearTimeout);
      waiting.delete(this);
      URL.revokeObjectURL(this.#image.src);
    });
  }

  async renew() {
    this.#busy = true;
    const before = this.#problem();
    try {
      const blob = await get(this.address + (arrows.shown ? "" : "?flow=false"), { timeoutS: 5 });
      const old = this.#image.src;
      if (this.#image.isConnected) this.#image.src = URL.createObjectURL(blob);
      URL.revokeObjectURL(old);
      [this.#renewedAt, this.#refusal] = [Date.now(), ""];
    } catch (error) {
      this.#refusal = error.message;
    }
    this.#busy = false;
    if (before !== this.#problem()) redraw();
  }

  /** `trouble` is what the status says is wrong with the camera, if anything. */
  view(trouble, ...over) {
    const problem = trouble || this.#problem();
    return h(
      ".picture",
      { class: [problem && "lacking", this.#renewedAt == null && "bare"].filter(Boolean).join(" ") },
      this.#image,
      problem && h(".cover", icon(trouble || this.#refusal ? "blind" : "camera"), h("span", problem)),
      over,
    );
  }

  #problem() {
    const fresh = this.#renewedAt != null && Date.now() - this.#renewedAt < STALE_MS;
    return fresh ? "" : this.#refusal || "Waiting for a picture…";
  }

  #inSight() {
    const box = this.#image.parentElement?.getBoundingClientRect();
    return Boolean(box?.width) && box.bottom > -200 && box.top < innerHeight + 200;
  }
}
