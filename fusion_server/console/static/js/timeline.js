// A period from a minute to years: the score, with lanes for events, activity, quiet times and gaps.

import { link } from "./api.js";
import { scoreScale } from "./chart.js";
import { draw, h } from "./dom.js";
import * as format from "./format.js";
import { sceneName } from "./names.js";

const DAY_S = 86400;
const TICK_STEPS_S = [1, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200];
const SCORE_HEIGHT = 150;
const LABEL_WIDTH = 84;
const LANE_HEIGHT = 24;
const AXIS_HEIGHT = 24;
const LANES = ["Events", "Near misses", "Activity", "Alerts off", "Not watched"];
const FULL = 0.999;

export class Timeline {
  element = Object.assign(document.createElement("div"), { className: "chart lanes" });
  #shown = null;
  #pointerX = null;
  #dragX = null;

  /** A drag calls `onZoom(from_s, to_s)`, and so does a click, with the time around it. */
  constructor(page, onZoom) {
    const observer = new ResizeObserver(() => this.#draw());
    observer.observe(this.element);
    page.signal.addEventListener("abort", () => observer.disconnect());
    const move = (pointerX, dragX) => {
      [this.#pointerX, this.#dragX] = [pointerX, dragX];
      this.#draw();
    };
    const xOf = (event) => event.clientX - this.element.getBoundingClientRect().left;
    this.element.onpointerdown = (event) => {
      if (event.button) return;
      this.element.setPointerCapture(event.pointerId);
      move(xOf(event), xOf(event));
    };
    this.element.onpointermove = (event) => move(xOf(event), this.#dragX);
    this.element.onpointerleave = this.element.onpointercancel = () => move(null, null);
    this.element.onpointerup = (event) => {
      if (this.#dragX == null) return;
      const { timeAt, left, width } = this.#frame();
      const [low, high] = [this.#dragX, xOf(event)].sort((a, b) => a - b);
      const margin = high - low < 6 ? (width - left) / 16 : 0;
      move(null, null);
      if (high > left) onZoom(timeAt(low - margin), timeAt(high + margin));
    };
  }

  show(data, from_s, to_s) {
    const changed = data !== this.#shown?.data;
    this.#shown = { data, from_s, to_s };
    if (changed) this.#draw();
    return this.element;
  }

  #frame() {
    const { data, from_s, to_s } = this.#shown;
    const width = this.element.clientWidth;
    const left = LABEL_WIDTH;
    const share = (value) => Math.min(Math.max(value, 0), 1);
    const x = (time_s) => left + share((time_s - from_s) / (to_s - from_s)) * (width - left);
    return {
      ...{ width, left, x },
      edge: (index) => x(data.start_s + index * data.bucket_s),
      timeAt: (at) => from_s + share((at - left) / (width - left)) * (to_s - from_s),
    };
  }

  #draw() {
    if (!this.#shown || !this.element.clientWidth) return;
    const { data, from_s, to_s } = this.#shown;
    const { width, left, x, edge, timeAt } = this.#frame();
    const highest = Math.max(2, 1.05 * Math.max(...data.scores));
    const y = (score) => SCORE_HEIGHT - scoreScale(score, highest) * (SCORE_HEIGHT - 22);
    const bottom = SCORE_HEIGHT + 6 + LANES.length * LANE_HEIGHT;
    const floor = (lane) => SCORE_HEIGHT + 4 + (LANES.indexOf(lane) + 1) * LANE_HEIGHT;
    const lane = (name, kind, shares, least) =>
      h("path", { class: kind, d: bars(shares, edge, floor(name), LANE_HEIGHT - 5, least) });
    const scoreBars = (kind, keep) =>
      h("path", { class: kind, d: bars(data.scores.map((s) => s != null && keep(s) && SCORE_HEIGHT - y(s) + 1), edge, SCORE_HEIGHT, 1, kind === "high" ? 2 : 0) });
    const peak = Math.max(...data.scores);
    const pointed = this.#pointerX > left && Math.floor((timeAt(this.#pointerX) - data.start_s) / data.bucket_s);
    const tree = h(
      "svg",
      { width, height: bottom + AXIS_HEIGHT, role: "img", "aria-label": `Timeline. ${format.counted(sum(data.events), "event")}, and a highest score of ${format.score(peak)}.` },
      ticks(from_s, to_s, (width - left) / 80).map(([time_s, text]) => [
        h("line.grid", { x1: x(time_s), x2: x(time_s), y1: 20, y2: bottom }),
        x(time_s) > left + 12 && x(time_s) < width - 24 && h("text", { x: x(time_s), y: bottom + 16, "text-anchor": "middle" }, text),
      ]),
      h("path.unwatched", { d: bars(data.watched.map((share) => share === 0), edge, SCORE_HEIGHT, SCORE_HEIGHT - 20) }),
      scoreBars("low", (score) => score < 1),
      scoreBars("high", (score) => score >= 1),
      h("line.threshold", { x1: left, x2: width, y1: y(1), y2: y(1) }),
      [0, 1, Math.floor(highest)].map((score) => h("text", { x: left - 8, y: y(score) + 3, "text-anchor": "end" }, score === 1 ? "Threshold 1" : score || "Score 0")),
      LANES.map((name) => [
        h("line.grid", { x1: left, x2: width, y1: floor(name), y2: floor(name) }),
        h("text", { x: left - 8, y: floor(name) - 5, "text-anchor": "end" }, name),
      ]),
      lane("Events", "high", relative(data.events, 0.4), 3),
      lane("Near misses", "near", relative(data.near_misses, 0.4), 3),
      lane("Activity", "activity", relative(data.activity, 0)),
      lane("Alerts off", "disarmed", data.disarmed.map(visible), 2),
      lane("Alerts off", "snoozed", data.snoozed.map(visible), 2),
      lane("Not watched", "partly", data.complete.map(lacking), 2),
      lane("Not watched", "blind", data.watched.map(lacking), 2),
      this.#dragX != null && h("rect.selection", { x: Math.min(this.#dragX, this.#pointerX), y: 20, width: Math.abs(this.#dragX - this.#pointerX), height: bottom - 20 }),
      pointed !== false && pointed < data.scores.length && h(
        "g.readout",
        h("line", { x1: this.#pointerX, x2: this.#pointerX, y1: 20, y2: bottom }),
        h("text", { x: width < 500 ? 0 : left, y: 12 }, readout(data, pointed)),
      ),
    );
    draw(this.element, tree);
  }
}

export function timelineLegend() {
  const key = (kind, text) => h("span.swatch", { class: kind }, text);
  return h(".legend", key("snoozed", "snoozed or muted"), key("disarmed", "not armed"), key("blind", "no camera scored"), key("partly", "some camera not scored"));
}

/** A thin row for each scene, on the same time axis. `query(name)` is the address of its history. */
export function sceneStrips(data, from_s, to_s, query) {
  const edge = (index) => Math.min(Math.max((data.start_s + index * data.bucket_s - from_s) / (to_s - from_s), 0), 1) * 1000;
  const strip = ({ name, scores, watched, events }) =>
    h(
      "a.strip",
      { key: name, href: `${link`/history`}?${query(name)}`, title: `${sceneName(name)}: ${format.counted(sum(events), "event")}` },
      h("span", sceneName(name)),
      h(
        "svg",
        { viewBox: "0 0 1000 20", preserveAspectRatio: "none", "aria-hidden": true },
        h("path.low", { d: bars(scores.map((score) => Math.min(score, 1)), edge, 20, 20) }),
        h("path.blind", { d: bars(watched.map(lacking), edge, 20, 20, 2) }),
        h("path.high", { d: bars(events.map(Boolean), edge, 20, 20, 3) }),
      ),
    );
  return h(".strips", data.scenes.map(strip));
}

export const sum = (values) => values.reduce((total, value) => total + value, 0);
/** A short gap, or time without alerts, must show in a long bucket too. */
const visible = (share) => share > 1 - FULL && Math.max(share, 0.25);
const lacking = (share) => share != null && visible(1 - share);

function relative(values, least) {
  const most = Math.max(...values);
  return values.map((value) => value > 0 && least + ((1 - least) * value) / most);
}

/** One path of bars that stand on `floor`. Each is at least `leastWidth` wide. */
function bars(shares, edge, floor, height, leastWidth = 0) {
  const bar = (share, index) => {
    const width = edge(index + 1) - edge(index);
    if (!(share > 0 && width > 0)) return "";
    return `M${edge(index + 1).toFixed(2)} ${floor}v${(-share * height).toFixed(1)}h${-Math.max(width, leastWidth).toFixed(2)}V${floor}Z`;
  };
  return shares.map(bar).join("");
}

function readout(data, index) {
  const start_s = data.start_s + index * data.bucket_s;
  const { scores, events, near_misses, activity, watched, snoozed, disarmed } = data;
  const facts = [
    format.moment(start_s, data.bucket_s < 60 ? format.second : format.minute),
    scores[index] != null && `score ${format.score(scores[index])}`,
    events[index] > 0 && format.counted(events[index], "event"),
    watched[index] == null ? "no record" : watched[index] < FULL && `${format.percent(watched[index])} watched`,
    disarmed[index] > 0 && "not armed",
    snoozed[index] > 0 && "snoozed or muted",
    near_misses[index] > 0 && `near misses: ${near_misses[index]}`,
    activity[index] != null && `${format.percent(activity[index])} of the picture moving`,
  ];
  return facts.filter(Boolean).join(" · ");
}

/** Round instants by the viewer's clock, each with its label. */
function ticks(from_s, to_s, most) {
  const wanted_s = (to_s - from_s) / Math.max(most, 2);
  const step_s = TICK_STEPS_S.find((step) => step >= wanted_s);
  const days = [1, 2, 7, 14].find((count) => count * DAY_S >= wanted_s);
  const months = [1, 2, 3, 6].find((count) => count * 31 * DAY_S >= wanted_s) ?? 12;
  const date = new Date(from_s * 1000);
  date.setHours(0, 0, 0, 0);
  if (!days) date.setMonth(0, 1);
  const found = [];
  while (date / 1000 <= to_s) {
    const text = days ? format.dayOfMonth : date.getMonth() ? format.month : format.year;
    found.push([date / 1000, text(date / 1000)]);
    for (let offset_s = step_s; offset_s < DAY_S; offset_s += step_s) {
      const time_s = new Date(date).setHours(0, 0, offset_s) / 1000;
      if (time_s >= from_s && time_s <= to_s) found.push([time_s, (step_s < 60 ? format.second : format.minute)(time_s)]);
    }
    if (days) date.setDate(date.getDate() + days);
    else date.setMonth(date.getMonth() + months);
  }
  return found.filter(([time_s]) => time_s >= from_s);
}
