// The stored events, newest first, with filters that live in the address.

import { acknowledgeAll } from "../alarms.js";
import { apiUrl, link } from "../api.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { icon } from "../icons.js";
import { live } from "../live.js";
import * as parts from "../parts.js";
import { setQuery } from "../router.js";

const SHOWN = {
  "": ["All events", {}],
  new: ["Not acknowledged", { acknowledged: false, quiet: false }],
  unmarked: ["Not marked", { verdict: "unmarked" }],
  real: ["Marked real", { verdict: "real" }],
  false: ["Marked false", { verdict: "false" }],
  drill: ["Marked drill", { verdict: "drill" }],
  kept: ["Kept", { kept: true }],
  quiet: ["Snoozed or not armed", { quiet: true }],
};
const FILTERS = ["scene", "show", "from", "to", "peak"];

export function eventsPage(page) {
  page.title = "Events";
  const { query } = page;
  const value = (name) => query.get(name) ?? "";
  const changed = { when: () => live.status?.revision };
  const list = page.resource(() => `/events?${apiQuery(query, { cursor: value("older") })}`, changed);
  // Counting a year of events costs more than listing a page, so it is done less often.
  const total = page.resource(() => `/events/count?${apiQuery(query)}`, { when: () => list.data?.events[0]?.id });
  let filtersOpen = FILTERS.some(value);

  function change(values) {
    for (const [name, text] of Object.entries({ older: "", ...values })) {
      if (text) query.set(name, text);
      else query.delete(name);
    }
    setQuery(query);
    list.refresh();
    total.refresh();
    if ("older" in values) scrollTo(0, 0);
  }

  const clear = () => change(Object.fromEntries(FILTERS.map((name) => [name, ""])));
  const bound = (name) => ({ name, onchange: (event) => change({ [name]: event.target.value }) });

  function filters() {
    const names = new Set([...(live.status?.scenes ?? []).map((scene) => scene.name), value("scene")]);
    const scenes = [["", "All scenes"], ...[...names].filter(Boolean).sort().map((name) => [name, name])];
    const input = (name, props) => h("input", { ...bound(name), ...props, value: value(name) });
    return h(
      ".filters",
      { role: "search", class: filtersOpen && "open" },
      parts.field("Scene", parts.select(bound("scene"), scenes, value("scene"))),
      parts.field("Show", parts.select(bound("show"), Object.entries(SHOWN).map(([key, [text]]) => [key, text]), value("show"))),
      parts.field("From", input("from", { type: "date" })),
      parts.field("To", input("to", { type: "date" })),
      parts.field("Peak from", input("peak", { type: "number", min: 1, step: "any", placeholder: "1.0" })),
      FILTERS.some(value) && h("button.plain", { onclick: clear }, icon("close"), "Clear"),
    );
  }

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
    h("a.button", { href: apiUrl(`/events/export.${kind}?${apiQuery(query)}`), download: true }, icon("download"), kind.toUpperCase());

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
    filters(),
    parts.loaded(list, listView),
  ];
}

function apiQuery(query, more) {
  const midnight = (day, daysLater) => {
    const date = new Date(`${day}T00:00`);
    return date.setDate(date.getDate() + daysLater) / 1000 || null;
  };
  const values = {
    scene: query.get("scene"),
    since_s: query.get("from") && midnight(query.get("from"), 0),
    until_s: query.get("to") && midnight(query.get("to"), 1),
    min_peak: query.get("peak"),
    ...SHOWN[query.get("show")]?.[1],
    ...more,
  };
  return new URLSearchParams(Object.entries(values).filter(([, value]) => value != null && value !== ""));
}
