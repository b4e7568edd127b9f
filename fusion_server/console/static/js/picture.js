// A camera's live picture. A stale one is labelled as such.

import { get, path } from "./api.js";
import { h, redraw } from "./dom.js";
import { icon } from "./icons.js";
import { live } from "./live.js";
import { cameraName } from "./names.js";
import { CAMERA_STATES } from "./parts.js";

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

/** More pictures are each renewed less often, so that a page asks for about ten a second. */
export const refreshMs = (count) => Math.min(Math.max(1000, 100 * count), 10_000);

/** The live pictures of a page that may stay open for months, while cameras come and go. */
export function livePictures(page) {
  const made = new Map();
  page.signal.addEventListener("abort", () => made.forEach(({ ending }) => ending.abort()));
  return {
    view(scene, { name, state, pictures }, everyMs, ...over) {
      const key = path`${scene}/${name}`;
      if (made.get(key)?.everyMs !== everyMs) {
        made.get(key)?.ending.abort();
        const ending = new AbortController();
        made.set(key, { ending, everyMs, picture: new LivePicture(ending, scene, name, everyMs) });
      }
      const trouble = state !== "ok" ? CAMERA_STATES[state] : !pictures && "Pictures are off";
      return made.get(key).picture.view(trouble, ...over);
    },
    keepOnly(scenes) {
      const keys = new Set(scenes.flatMap((scene) => scene.cameras.map(({ name }) => path`${scene.name}/${name}`)));
      for (const [key, { ending }] of made) if (!keys.has(key) && made.delete(key)) ending.abort();
    },
  };
}

export class LivePicture {
  #image = new Image();
  #renewedAt = null;
  #refusal = "";
  #busy = false;
  #trouble = false;
  #askedAt = -Infinity;
  #staleMs;

  constructor(page, scene, camera, everyMs = 500) {
    this.address = path`/scenes/${scene}/cameras/${camera}/picture`;
    this.#image.alt = `Live picture of ${cameraName(scene, camera)}`;
    this.#staleMs = Math.max(STALE_MS, 2.5 * everyMs);
    this.#image.draggable = false;
    const want = () => {
      const early = everyMs > 1000 && performance.now() - this.#askedAt < everyMs - 500;
      if (early || this.#busy || this.#trouble || live.stale || document.hidden || !this.#inSight()) return;
      this.#askedAt = performance.now();
      waiting.add(this);
      fetchNext();
    };
    const timers = [setTimeout(want), setInterval(want, Math.min(everyMs, 1000))];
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
    // A request to a dead edge would hold up the other cameras' pictures.
    this.#trouble = [CAMERA_STATES.no_edge, "Pictures are off"].includes(trouble);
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
    const fresh = this.#renewedAt != null && Date.now() - this.#renewedAt < this.#staleMs;
    return fresh ? "" : this.#refusal || "Waiting for a picture…";
  }

  #inSight() {
    const box = this.#image.parentElement?.getBoundingClientRect();
    return Boolean(box?.width) && box.bottom > -200 && box.top < innerHeight + 200;
  }
}
