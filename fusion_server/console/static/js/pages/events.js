// The stored events, newest first, with filters that live in the address.

import { acknowledgeAll } from "../alarms.js";
import { apiUrl, link } from "../api.js";
import { h } from "../dom.js";
import { Filters, queryOf } from "../filters.js";
import * as format from "../format.js";
import { icon } from "../icons.js";
import { live } from "../live.js";
import * as parts from "../parts.js";

const SHOWN = {
  "": ["All events", {}],
  new: ["Not acknowledged", { acknowledged: false, quiet: false }],
  unmarked: ["Not marked", { verdict: "unmarked" }],
  real: ["Marked real", { verdict: "real" }],
  false: ["Marked false", { verdict: "false" }],
  drill: ["Marked drill", { verdict: "drill" }],
  kept: ["Kept", { kept: true }],
  quiet: ["Snoozed, muted or not armed", { quiet: true, raised: true }],
  moments: ["Under the threshold", { raised: false }],
};
const FILTERS = ["scene", "show", "from", "to", "daily_from", "daily_to", "camera", "reason", "note", "peak"];

export function eventsPage(page) {
  page.title = "Events";
  const filters = new Filters(page, (values) => {
    list.refresh();
    total.refresh();
    if ("older" in values) scrollTo(0, 0);
  });
  const { value } = filters;
  const change = (values) => filters.change(values);
  const apiQuery = (more) => queryOf({ ...filters.search(), note: value("note"), min_peak: value("peak"), ...SHOWN[value("show")]?.[1], ...more });
  const changed = { when: () => live.status?.revision };
  const list = page.resource(() => `/events?${apiQuery({ cursor: value("older") })}`, changed);
  // Counting a year of events costs more than listing a page, so it is done less often.
  const total = page.resource(() => `/events/count?${apiQuery()}`, { when: () => list.data?.events[0]?.id });
  let filtersOpen = FILTERS.some(value);

  const clear = () => change(Object.fromEntries(FILTERS.map((name) => [name, ""])));

  const fields = () =>
    h(
      ".filters",
      { role: "search", class: filtersOpen && "open" },
      filters.scene(),
      filters.select("show", "Show", Object.entries(SHOWN).map(([key, [text]]) => [key, text])),
      filters.camera(),
      filters.reason(),
      filters.input("note", "In a note", { type: "search", maxlength: 200, placeholder: "Any words" }),
      filters.input("peak", "Peak from", { type: "number", min: 0, step: "any", placeholder: "1.0" }),
      filters.time("from", "From"),
      filters.time("to", "To"),
      filters.daily(),
      h("button.plain", { onclick: clear, disabled: !FILTERS.some(value) }, icon("close"), "Clear"),
    );

  function listView({ events, next }) {
    if (!events.length && FILTERS.some(value)) {
      return parts.empty("list", "No event matches", null, h("button", { onclick: clear }, "Clear the filters"));
    }
    if (!events.length) {
      const text = "When movement stops being normal, the event is stored here with its pictures and clips.";
      return parts.empty("check", "No events yet", text, h("a.button", { href: link`/` }, "Go to the overview"));
    }
    const days = Map.groupBy(events, (event) => format.day(event.raised_s));
    const row = (event) => parts.eventRow(event, { clock: format.second });
    return [
      h(".stack", [...days].map(([day, ofDay]) => h("section", { key: day }, h("h2.day", day), h(".panel.event-list", ofDay.map(row))))),
      h(
        ".actions.centred",
        value("older") && h("button", { onclick: () => change({ older: "" }) }, icon("back"), "Newest"),
        next && h("button", { onclick: () => change({ older: next }) }, "Older", icon("forward")),
      ),
    ];
  }

  const exported = (kind) =>
    h("a.button", { href: apiUrl(`/events/export.${kind}?${apiQuery()}`), download: true }, icon("download"), kind.toUpperCase());

  return () => [
    parts.heading("Events", {
      text: `${total.data ? `${format.counted(total.data.count, "event")} · ` : ""}Times are in ${format.zone}`,
      actions: [
        h("button.phone", { "aria-expanded": filtersOpen, onclick: () => (filtersOpen = !filtersOpen) }, icon("settings"), "Filter"),
        exported("csv"),
        exported("json"),
        acknowledgeAll("button.phone"),
      ],
    }),
    fields(),
    parts.loaded(list, listView),
  ];
}
