// The filters that the event list and the history share. They live in the page's address.

import { h } from "./dom.js";
import * as format from "./format.js";
import { live } from "./live.js";
import { cameraName, sceneName } from "./names.js";
import * as parts from "./parts.js";
import { setQuery } from "./router.js";

const DATE_ALONE = /^\d{4}-\d\d-\d\d$/;

/** An instant as a `datetime-local` field holds it. */
function wallClock(time_s) {
  const offsetMin = new Date(time_s * 1000).getTimezoneOffset();
  return new Date((time_s - offsetMin * 60) * 1000).toISOString().slice(0, 19).replace(/:00$/, "");
}

/** With its offset from UTC, so that an address means the same instant in any zone. */
export function inAddress(time_s) {
  const offsetMin = -new Date(time_s * 1000).getTimezoneOffset();
  const offset = new Date(Math.abs(offsetMin) * 60_000).toISOString().slice(11, 16);
  return wallClock(Math.round(time_s)) + (offsetMin ? `${offsetMin < 0 ? "-" : "+"}${offset}` : "Z");
}

export const queryOf = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => value != null && value !== ""));

export class Filters {
  #query;
  #onChange;
  #reasons;

  /** `onChange(values)` is called once the address has changed. */
  constructor(page, onChange) {
    this.#query = page.query;
    this.#onChange = onChange;
    this.#reasons = page.resource("/reasons");
  }

  value = (name) => this.#query.get(name) ?? "";

  change(values) {
    for (const [name, text] of Object.entries({ older: "", ...values })) {
      if (text) this.#query.set(name, text);
      else this.#query.delete(name);
    }
    setQuery(this.#query);
    this.#onChange(values);
  }

  /** `from` or `to` in seconds, or null. A date alone stands for that whole day. */
  instant(name) {
    // A plus sign that was typed into the address arrives as a space.
    const text = this.value(name).replace(/ (?=\d\d:\d\d$)/, (space, at) => (at > 10 ? "+" : space));
    const date = new Date(DATE_ALONE.test(text) ? `${text}T00:00` : text);
    if (DATE_ALONE.test(text) && name === "to") date.setDate(date.getDate() + 1);
    return date > 0 && date < 1e13 ? date / 1000 : null;
  }

  /** The shared filters as the API names them. */
  search() {
    const [daily_from, daily_until] = ["daily_from", "daily_to"].map(this.value);
    return {
      ...Object.fromEntries(["scene", "camera", "reason"].map((name) => [name, this.value(name)])),
      ...{ since_s: this.instant("from"), until_s: this.instant("to") },
      ...((daily_from || daily_until) && { daily_from, daily_until, time_zone: format.zone }),
    };
  }

  input(name, label, props) {
    const onchange = (event) => this.change({ [name]: event.target.value.trim() });
    return parts.field(label, h("input", { name, onchange, value: this.value(name), ...props }));
  }

  /** A choice that the address holds is offered even if it no longer exists. */
  select(name, label, choices, alsoCleared = {}) {
    const chosen = this.value(name);
    const all = choices.some(([value]) => value === chosen) ? choices : [...choices, [chosen, chosen]];
    const onchange = (event) => this.change({ [name]: event.target.value, ...alsoCleared });
    return parts.field(label, parts.select({ name, onchange }, all, chosen));
  }

  scene() {
    const names = (live.status?.scenes ?? []).map((scene) => scene.name);
    return this.select("scene", "Scene", [["", "All scenes"], ...named(names).map(([name]) => [name, sceneName(name)])], { camera: "" });
  }

  camera() {
    const scenes = (live.status?.scenes ?? []).filter((scene) => [scene.name, ""].includes(this.value("scene")));
    const names = scenes.flatMap((scene) => scene.cameras.map((camera) => camera.name));
    return this.select("camera", "Camera", [["", "All cameras"], ...named(names).map(([name]) => [name, cameraName(this.value("scene"), name)])]);
  }

  reason() {
    return this.select("reason", "Reason", [["", "All reasons"], ...Object.entries(this.#reasons.data ?? {})]);
  }

  /** `shown` is the instant to show, and `also` further values to set, when the address has none. */
  time(name, label, shown = this.instant(name), also = () => ({})) {
    const onchange = ({ target }) => {
      const time_s = new Date(target.value) / 1000;
      // A year is typed digit by digit, and its first digits are no year yet.
      if (time_s > 0 && time_s < 1e10) this.change({ ...also(), [name]: inAddress(time_s) });
      else if (!target.value && !target.validity.badInput) this.change({ [name]: "" });
    };
    const value = shown == null ? "" : wallClock(shown).slice(0, 16);
    return parts.field(label, h("input", { name, type: "datetime-local", onchange, value }));
  }

  daily() {
    return [this.input("daily_from", "Each day from", { type: "time" }), this.input("daily_to", "until", { type: "time" })];
  }
}

const named = (names) => [...new Set(names)].sort(new Intl.Collator(undefined, { numeric: true }).compare).map((name) => [name, name]);
