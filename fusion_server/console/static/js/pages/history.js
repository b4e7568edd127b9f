// What happened in a period: the timeline, the most unusual moments, and the gaps.

import { link } from "../api.js";
import { h } from "../dom.js";
import { Filters, inAddress, queryOf } from "../filters.js";
import * as format from "../format.js";
import { icon } from "../icons.js";
import { now } from "../live.js";
import { momentCards } from "../moments.js";
import { sceneName } from "../names.js";
import * as parts from "../parts.js";
import { sceneStrips, sum, Timeline, timelineLegend } from "../timeline.js";
import { gapTable } from "./gaps.js";

const DAY_S = 86400;
const SPANS = { minute: 60, hour: 3600, day: DAY_S, week: 7 * DAY_S, month: 30 * DAY_S, year: 365 * DAY_S };
const LONGEST_S = 5 * SPANS.year;
const NARROWING = ["show", "camera", "reason", "daily_from", "daily_to"];
const SHOWN = {
  "": ["Events and moments", {}],
  moments: ["Under the threshold", { raised: false }],
  unmarked: ["Not marked", { verdict: "unmarked" }],
};
const [MOMENTS, MOST_MOMENTS, GAPS] = [12, 480, 8];

export function historyPage(page) {
  page.title = "History";
  const filters = new Filters(page, (values) => {
    limit = MOMENTS;
    const renewed = Object.keys(values).every((name) => NARROWING.includes(name)) ? [moments] : [timeline, moments, gaps];
    renewed.forEach((resource) => resource.refresh());
  });
  const { value } = filters;
  let [limit, filtersOpen] = [MOMENTS, NARROWING.some(value)];
  const last = () => (Object.hasOwn(SPANS, value("last")) ? value("last") : "day");

  /** Without `to` in the address, the period ends now and moves on. */
  function period() {
    const [from_s, to_s] = [filters.instant("from"), filters.instant("to")];
    const until_s = Math.max(to_s ?? Math.ceil(now()), from_s + 10);
    return { since_s: Math.max(from_s ?? until_s - SPANS[last()], until_s - LONGEST_S, 0), until_s };
  }

  const scoped = (more) => queryOf({ scene: value("scene"), ...period(), ...more });
  // A period that reaches the present is fetched again as often as it would look different.
  const when = () => {
    const { since_s, until_s } = period();
    return until_s > now() - 60 && Math.floor(now() / Math.min(Math.max((until_s - since_s) / 360, 2), 60));
  };
  let [asked, drawn] = [period(), {}];
  const periods = new WeakMap();
  const timeline = page.resource(() => ((asked = period()), `/timeline?${scoped({ buckets: innerWidth < 720 ? 183 : 366 })}`), { when });
  const gaps = page.resource(() => `/gaps?${scoped({ limit: GAPS })}`, { when });
  // The cards are not fetched again unasked, or one could move away under a click.
  const moments = page.resource(() => `/moments?${queryOf({ ...filters.search(), ...period(), ...SHOWN[value("show")]?.[1], limit })}`);

  function show(from_s, to_s) {
    const length_s = Math.min(Math.max(to_s - from_s, SPANS.minute), LONGEST_S);
    const until_s = Math.min((from_s + to_s + length_s) / 2, Math.max(now(), to_s - length_s));
    filters.change({ from: inAddress(until_s - length_s), to: inAddress(until_s), last: "" });
  }
  const chart = new Timeline(page, show);

  function controls() {
    const { since_s, until_s } = period();
    const length_s = until_s - since_s;
    const chosen = !value("from") && !value("to") && last();
    const preset = (name) =>
      h("button", { "aria-pressed": name === chosen, onclick: () => filters.change({ last: name, from: "", to: "" }) }, format.capital(name));
    const step = (label, symbol, onclick, disabled) => h("button", { "aria-label": label, title: label, onclick, disabled }, icon(symbol));
    return h(
      ".actions.period",
      h(".segments", { role: "group", "aria-label": "The last" }, Object.keys(SPANS).map(preset)),
      step("Earlier", "back", () => show(since_s - length_s, since_s)),
      step("Later", "forward", () => show(until_s, until_s + length_s), until_s > now() - 2),
      step("Zoom in", "plus", () => show(since_s + length_s / 3, until_s - length_s / 3), length_s <= SPANS.minute),
      step("Zoom out", "minus", () => show(since_s - length_s, until_s + length_s), length_s >= LONGEST_S),
    );
  }

  function fields() {
    const { since_s, until_s } = period();
    // Typing one end of the period holds the other where it is.
    const fixed = () => ({ from: inAddress(since_s), to: inAddress(until_s), last: "" });
    return h(
      ".filters",
      { role: "search", class: filtersOpen && "open" },
      filters.scene(),
      filters.time("from", "From", since_s, fixed),
      filters.time("to", "To", until_s, fixed),
      filters.daily(),
      filters.select("show", "Show", Object.entries(SHOWN).map(([key, [text]]) => [key, text])),
      filters.camera(),
      filters.reason(),
    );
  }

  function timelineView(data) {
    if (!periods.has(data)) periods.set(data, asked);
    const { since_s, until_s } = periods.get(data);
    const strips = () => sceneStrips(data, since_s, until_s, (scene) => queryOf({ ...Object.fromEntries(page.query), scene, camera: "" }));
    // A hundred scenes' bars are too many to work out again with each second's status.
    const query = String(page.query);
    if (drawn.data !== data || drawn.query !== query) drawn = { data, query, strips: data.scenes.length > 0 && strips() };
    return [chart.show(data, since_s, until_s), timelineLegend(), drawn.strips];
  }

  function momentsView({ events }) {
    if (!events.length) {
      const text = NARROWING.some(value) ? "Nothing matches these filters." : "Nothing was scored then, or nothing stood out. The timeline shows which.";
      return parts.empty("history", "No moment is on record", text);
    }
    const more = () => ((limit *= 2), moments.refresh());
    return [
      momentCards(events, { scene: !value("scene"), onMarked: moments.refresh }),
      events.length >= limit && 2 * limit <= MOST_MOMENTS && h(".actions.centred.padded", h("button", { onclick: more }, "Show more")),
    ];
  }

  return () => {
    const { since_s, until_s } = period();
    const same = { ...Object.fromEntries(page.query), last: "", from: inAddress(since_s), to: inAddress(until_s) };
    const oneDay = format.day(since_s) === format.day(until_s);
    const ofScene = queryOf({ scene: value("scene") });
    const counts = timeline.data && `${format.counted(sum(timeline.data.events), "event")} · `;
    return [
      parts.heading(value("scene") ? `History of ${sceneName(value("scene"))}` : "History", {
        text: `Times are in ${format.zone}`,
        actions: [
          h("button.phone", { "aria-expanded": filtersOpen, onclick: () => (filtersOpen = !filtersOpen) }, icon("settings"), "Filter"),
          h("a.button", { href: `${link`/report`}?${ofScene}` }, icon("calendar"), "Weekly report"),
        ],
      }),
      fields(),
      parts.panel(
        `${format.day(since_s)}, ${format.minute(since_s)} – ${oneDay ? "" : `${format.day(until_s)}, `}${format.minute(until_s)}`,
        controls(),
        h(".padded.lanes-room", parts.loaded(timeline, timelineView)),
      ),
      parts.panel(
        ["Most unusual moments", NARROWING.some(value) && h("span.faint", " · filtered")],
        h("span.soft", counts, h("a", { href: `${link`/events`}?${queryOf(same)}` }, "List the events")),
        parts.loaded(moments, momentsView),
      ),
      parts.panel(
        "Latest gaps of this period",
        h("a", { href: `${link`/gaps`}?${queryOf({ scene: value("scene"), until_s })}` }, "All gaps"),
        parts.loaded(gaps, (found) => (found.gaps.length ? gapTable(found.gaps) : parts.empty("check", "No gap is on record"))),
      ),
    ];
  };
}
