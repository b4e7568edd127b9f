// The score over time, against its threshold.

import { draw, h } from "./dom.js";
import * as format from "./format.js";

const THRESHOLD_HEIGHT = 0.55;
const TICK_STEPS_S = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 4 * 3600, 86400];
const NO_TRACE = { times_s: [], scores: [], view_scores: {} };

export const viewColour = (views, name) => `var(--view-${[...views].sort().indexOf(name) % 6})`;

/** From 0 to 1: linear up to the threshold and logarithmic above it, so a high peak flattens nothing. */
export const scoreScale = (score, highest) =>
  score <= 1
    ? Math.max(score, 0) * THRESHOLD_HEIGHT
    : THRESHOLD_HEIGHT + (1 - THRESHOLD_HEIGHT) * Math.min(Math.log(score) / Math.log(highest), 1);

export class Chart {
  element = Object.assign(document.createElement("div"), { className: "chart" });
  #shown = null;
  #pointerX = null;

  /** A `small` chart has no axes. `onSeek(time_s)` makes it a scrubber. */
  constructor(page, { small = false, onSeek = null } = {}) {
    this.small = small;
    this.element.classList.toggle("small", small);
    this.element.classList.toggle("seekable", Boolean(onSeek));
    const observer = new ResizeObserver(() => this.#draw());
    observer.observe(this.element);
    page.signal.addEventListener("abort", () => observer.disconnect());
    if (small) return;
    this.element.onpointermove = this.element.onpointerdown = (event) => {
      this.#pointerX = event.clientX - this.element.getBoundingClientRect().left;
      if (event.buttons) onSeek?.(this.#frame().timeAt(this.#pointerX));
      this.#draw();
    };
    this.element.onpointerleave = () => {
      this.#pointerX = null;
      this.#draw();
    };
  }

  /** `spans` are the events to shade; `views` are all of the scene's, which fixes their colours. */
  show({ trace, from_s, to_s, spans = [], views = [], cursor_s = null }) {
    this.#shown = { trace: trace ?? NO_TRACE, from_s, to_s, spans, views, cursor_s };
    this.#draw();
    return this.element;
  }

  #frame() {
    const { trace, from_s, to_s } = this.#shown;
    const [width, height] = [this.element.clientWidth, this.element.clientHeight];
    const [left, top, bottom] = this.small ? [0, 4, height - 1] : [30, 10, height - 24];
    const peakOf = (scores) => Math.max(...scores.filter((_, index) => trace.times_s[index] >= from_s));
    const lines = [trace.scores, ...(this.small ? [] : Object.values(trace.view_scores))];
    const highest = Math.max(2, 1.05 * Math.max(...lines.map(peakOf)));
    const share = (value) => Math.min(Math.max(value, 0), 1);
    return {
      ...{ width, height, left, top, bottom, highest },
      x: (time_s) => left + share((time_s - from_s) / (to_s - from_s)) * (width - left),
      y: (score) => bottom - scoreScale(score, highest) * (bottom - top),
      timeAt: (x) => from_s + share((x - left) / (width - left)) * (to_s - from_s),
    };
  }

  #draw() {
    if (!this.#shown || !this.element.clientWidth) return;
    const frame = this.#frame();
    const { width, height, left, top, bottom, x, y } = frame;
    const { trace, from_s, to_s, spans, views, cursor_s } = this.#shown;
    const runs = (scores) => scoredRuns(trace.times_s, scores, from_s);
    const line = (run) => run.map(([t, s], i) => `${i ? "L" : "M"}${x(t).toFixed(1)} ${y(s).toFixed(1)}`).join("");
    const band = (kind, [start_s, end_s]) =>
      h("rect", { class: kind, x: x(start_s), y: top, width: Math.max(x(end_s) - x(start_s), 2), height: bottom - top });
    const scored = runs(trace.scores);
    const unscored = gaps(scored, from_s, to_s);
    const area = scored.map((run) => `${line(run)}V${bottom}H${x(run[0][0])}Z`).join("");
    const main = [h("path.area", { d: area }), h("path.score", { d: scored.map(line).join("") })];
    const viewLine = ([name, scores]) =>
      h("path.view", { d: runs(scores).map(line).join(""), style: { stroke: viewColour(views, name) } });
    const gapLabel = ([start_s, end_s]) =>
      x(end_s) - x(start_s) > 90 &&
      h("text", { x: (x(start_s) + x(end_s)) / 2, y: y(0.4), "text-anchor": "middle" }, "not scored");
    const peak = Math.max(...scored.flat().map(([, score]) => score));
    const label = scored.length ? `Score over time. Its peak is ${format.score(peak)}; 1 is the threshold.` : "No score";
    const tree = h(
      "svg",
      { width, height, role: "img", "aria-label": label },
      h("g", unscored.map((gap) => [band("gap", gap), height > 80 && gapLabel(gap)])),
      h("g", spans.filter((span) => span[1] > from_s).map((span) => band("span", span))),
      !this.small && axes(frame, from_s, to_s),
      h("g", views.length > 1 && Object.entries(trace.view_scores).map(viewLine)),
      h("g", main),
      // An inner drawing is cut off at its edge, which here is the threshold.
      h("svg.over", { width, height: y(1) }, main),
      h("line.threshold", { x1: left, x2: width, y1: y(1), y2: y(1) }),
      !this.small && h("text.threshold", { x: left + 8, y: y(1) - 6 }, "threshold"),
      cursor_s != null && h("path.cursor", { d: `M${x(cursor_s)} ${bottom}V0` }),
      this.#pointerX != null && readout(frame, scored.flat(), this.#pointerX),
    );
    draw(this.element, tree);
  }
}

function scoredRuns(times_s, scores, from_s) {
  const runs = [[]];
  times_s.forEach((time_s, index) => {
    if (scores[index] == null) runs.push([]);
    else if ((times_s[index + 1] ?? time_s) >= from_s) runs.at(-1).push([time_s, scores[index]]);
  });
  return runs.filter((run) => run.length);
}

function gaps(runs, from_s, to_s) {
  const edges_s = [from_s, ...runs.flatMap((run) => [run[0][0], run.at(-1)[0]]), to_s];
  const pairs = Array.from({ length: runs.length + 1 }, (_, n) => edges_s.slice(2 * n, 2 * n + 2));
  // The newest scores are always a moment old, which is no gap.
  return pairs.filter(([start_s, end_s], n) => end_s - start_s > (n === runs.length ? 4 : 1));
}

function axes({ width, height, left, highest, x, y }, from_s, to_s) {
  const most = Math.max((width - left) / 110, 2);
  const step_s = TICK_STEPS_S.find((step) => (to_s - from_s) / step <= most) ?? to_s - from_s;
  const clock = step_s < 60 ? format.second : format.minute;
  const times_s = [];
  for (let t = Math.ceil(from_s / step_s) * step_s; t <= to_s; t += step_s) times_s.push(t);
  return h(
    "g",
    [0, 0.5, 1, Math.floor(highest)].map((score) => [
      score !== 1 && h("line.grid", { x1: left, x2: width, y1: y(score), y2: y(score) }),
      h("text", { x: left - 8, y: y(score) + 4, "text-anchor": "end" }, score),
    ]),
    times_s
      .filter((time_s) => x(time_s) > left + 20 && x(time_s) < width - 36)
      .map((time_s) => h("text", { x: x(time_s), y: height - 6, "text-anchor": "middle" }, clock(time_s))),
  );
}

function readout({ width, top, bottom, x, y }, points, pointerX) {
  const distance = ([time_s]) => Math.abs(x(time_s) - pointerX);
  const nearest = points.reduce((best, point) => (distance(point) < distance(best) ? point : best), points[0]);
  if (!nearest || distance(nearest) > 20) return null;
  const [time_s, score] = nearest;
  const side = x(time_s) > width / 2 ? -1 : 1;
  const place = { x: x(time_s) + 10 * side, y: top + 14, "text-anchor": side < 0 ? "end" : "start" };
  return h(
    "g.readout",
    h("line", { x1: x(time_s), x2: x(time_s), y1: top, y2: bottom }),
    h("circle", { cx: x(time_s), cy: y(score), r: 3.5 }),
    h("text", place, `${format.score(score)} at ${format.second(time_s)}`),
  );
}
