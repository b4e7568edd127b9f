// The report of one week, which also prints.

import { link } from "../api.js";
import { h } from "../dom.js";
import { Filters, inAddress, queryOf } from "../filters.js";
import * as format from "../format.js";
import { icon } from "../icons.js";
import { sceneName } from "../names.js";
import * as parts from "../parts.js";

const VERDICTS = { real: "real", false: "false", drill: "drill", unmarked: "not marked" };

export function reportPage(page) {
  page.title = "Weekly report";
  const filters = new Filters(page, () => report.refresh());
  const { value } = filters;
  const report = page.resource(() => `/report?${queryOf({ week: value("week"), scene: value("scene") })}`, { everyS: 60 });

  function view({ since_s, until_s, total, scenes }) {
    const during = (place, more) => `${place}?${queryOf({ scene: value("scene"), from: inAddress(since_s), to: inAddress(until_s), ...more })}`;
    const verdicts = (figures, more) =>
      Object.entries(VERDICTS)
        .filter(([verdict]) => figures[verdict])
        .map(([verdict, text], index) => [index > 0 && ", ", h("a", { href: during(link`/events`, { show: verdict, ...more }) }, `${figures[verdict]} ${text}`)]);
    const figure = (title, number, trouble, ...lines) =>
      h(".panel.figure", h("span.soft", title), h("strong", { class: trouble && "warning" }, number), lines.map((line) => line && h("small", line)));
    const row = ({ name, figures, main_gap_cause }) => [
      name,
      h("a", { href: during(link`/history`, { scene: name }) }, sceneName(name)),
      [h("span", { class: isLacking(figures) && "warning" }, watched(figures)), main_gap_cause && figures.complete_s < 0.999 * figures.due_s && h("small", `Main gap: ${parts.CAUSES[main_gap_cause].toLowerCase()}`), silenced(figures).map((text) => h("small", text))],
      [String(figures.events), h("small", verdicts(figures, { scene: name }))],
      [wait(figures.median_acknowledge_s), figures.unacknowledged > 0 && h("small.warning", `${figures.unacknowledged} never`)],
      [h("span", { class: figures.false > figures.budget && "warning" }, String(figures.false)), h("small", `The budget is ${figures.budget}`)],
      String(figures.near_misses),
    ];
    const learning = scenes.filter((scene) => scene.model_changes);
    return [
      h(
        ".report-figures",
        figure(
          "Coverage",
          watched(total),
          isLacking(total),
          total.due_s > 0 && `${format.percent(total.complete_s / total.due_s)} with every camera`,
          total.due_s > total.watched_s && `${format.duration(total.due_s - total.watched_s)} not watched${scenes.length > 1 ? ", over all scenes" : ""}`,
          ...silenced(total),
        ),
        figure("Events", String(total.events), false, verdicts(total), total.missed > 0 && `${total.missed} more real, under the threshold`),
        figure(
          "Time to acknowledge",
          wait(total.median_acknowledge_s),
          total.unacknowledged > 0,
          total.longest_acknowledge_s != null && `The median. The longest was ${wait(total.longest_acknowledge_s)}`,
          total.unacknowledged > 0 && `${total.unacknowledged} never acknowledged`,
        ),
        figure(
          "False events",
          String(total.false),
          total.false > total.budget,
          `${total.false > total.budget ? "Over" : "Within"} the budget of ${total.budget}`,
          total.unmarked > 0 && `${total.unmarked} more may be false, but are not marked`,
        ),
      ),
      parts.panel("Scenes", null, parts.table(["Scene", "Coverage", "Events", "To acknowledge", "False events", "Near misses"], scenes.map(row))),
      parts.panel(
        "What was learned",
        null,
        learning.length ? h("ul.items", learning.map(learned)) : parts.empty("models", "No new model went into service"),
      ),
    ];
  }

  return () => {
    const { monday, time_zone, over } = report.data ?? {};
    const day = (days) => new Date(Date.parse(monday) + days * 86_400_000).toISOString().slice(0, 10);
    const named = (days) => format.date(new Date(`${day(days)}T12:00`) / 1000);
    return [
      parts.heading("Weekly report", {
        back: { href: link`/history`, text: "History" },
        text: monday ? `${named(0)} to ${named(6)}${over ? "" : ", so far"} · ${time_zone ?? "The server's time zone"}` : "…",
        actions: [
          h("button", { disabled: !monday, onclick: () => filters.change({ week: day(-7) }) }, icon("back"), "Earlier"),
          h("button", { disabled: !over, onclick: () => filters.change({ week: day(7) }) }, "Later", icon("forward")),
          h("button", { onclick: () => print() }, "Print"),
        ],
      }),
      h(".filters.open", filters.scene()),
      parts.loaded(report, view),
    ];
  };
}

const watched = ({ due_s, watched_s }) => (due_s ? format.percent(watched_s / due_s) : "No record");
const silenced = ({ disarmed_s, snoozed_s }) =>
  [[disarmed_s, "not armed"], [snoozed_s, "snoozed or muted"]].filter(([seconds]) => seconds).map(([seconds, why]) => `${format.duration(seconds)} ${why}`);
const isLacking = ({ due_s, watched_s }) => watched_s < 0.99 * due_s;
const wait = (seconds) => (seconds == null ? "–" : format.duration(seconds));

function learned({ name, model_changes, learned }) {
  const change = ({ time_s, detector, version, description, notes }) =>
    h("p", format.time(time_s, format.moment(time_s, format.minute)), ` · ${description} (${detector} model ${version})`, notes.map((note) => h("small", note)));
  const earlier = model_changes - learned.length;
  return h(
    "li.learned",
    { key: name },
    h("a", { href: link`/models/${name}` }, sceneName(name)),
    h(".stack", learned.map(change), earlier > 0 && h("small", `and ${format.counted(earlier, "earlier model")}`)),
  );
}
