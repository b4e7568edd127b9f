// How readily a scene raises events, with a preview on its last week.

import { link, path, post, put } from "../api.js";
import { h, redraw } from "../dom.js";
import * as format from "../format.js";
import { icon } from "../icons.js";
import { isAdmin } from "../live.js";
import { sceneName } from "../names.js";
import * as parts from "../parts.js";
import { editable, nights, periodList, periodText, saveInZone } from "../periods.js";

const LEVELS = [-5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5];
const signed = (level) => (level > 0 ? `+${level}` : String(level).replace("-", "−"));

function meaning(level) {
  if (!level) return "As learned";
  return `${signed(level)}: raises from ${Math.round(100 * 2 ** (-level / 5))}% of the learned threshold`;
}

function budget(perDay) {
  const often = perDay > 1.5 ? `${Math.round(perDay)} false alarms a day` : perDay > 0.67 ? "one false alarm a day" : `one false alarm in ${Math.round(1 / perDay)} days`;
  return `At 0, this scene aims for no more than ${often} from its ordinary life. That is its budget. Real incidents come on top, and a scene with under a day of footage may raise more.`;
}

export function sensitivityPage(page, name) {
  page.title = `Sensitivity of ${name}`;
  const address = path`/scenes/${name}`;
  const hours = page.resource(`${address}/hours`);
  let [saved, plan, asked, busy] = [null, null, null, false];
  const preview = { data: null, error: null, refresh: () => (asked = null) };
  const asSent = () => ({
    level: plan.level,
    during: plan.during.filter((each) => each.periods.length).map(({ periods, level }) => ({ periods: periods.map(periodText), level })),
  });
  page.unsaved = () => isAdmin && plan != null && JSON.stringify(asSent()) !== saved;

  /** One request at a time, so that dragging the control queues none. */
  async function keepPreviewFresh() {
    const body = asSent();
    if (busy || asked === JSON.stringify(body)) return;
    [asked, busy] = [JSON.stringify(body), true];
    Object.assign(preview, await post(`${address}/sensitivity/preview`, body).then((data) => ({ data, error: null }), (error) => ({ data: null, error })));
    busy = false;
    redraw();
  }

  async function save() {
    const body = asSent();
    if (await saveInZone(address, hours, body.during.length > 0, () => put(`${address}/sensitivity`, body), "The sensitivity is saved, and in force.")) saved = JSON.stringify(body);
    redraw();
  }

  const slider = (owner, label) => [
    h("strong", meaning(owner.level)),
    h("input.level", {
      ...{ type: "range", min: -5, max: 5, step: 1, value: owner.level, "aria-label": label, "aria-valuetext": meaning(owner.level) },
      oninput: (event) => (owner.level = Number(event.target.value)),
    }),
  ];

  function counts({ by_level }) {
    const most = Math.max(...Object.values(by_level), 1);
    const bar = (level) =>
      h(
        "div",
        { class: level === plan.level && "chosen", onclick: () => (plan.level = level) },
        h("span", signed(level)),
        h("b", h("i", { style: { height: `${(100 * by_level[level]) / most}%` } })),
        h("span.number", by_level[level]),
      );
    return [h(".level-counts", { "aria-hidden": true }, LEVELS.map(bar)), h("small", "How many events each level would have raised in the last 7 days.")];
  }

  const periodPanel = (entry, number) =>
    parts.panel(
      `Own level ${number + 1}`,
      h(
        ".actions",
        h("button", { onclick: () => entry.periods.push(nights()) }, icon("plus"), "Add a period"),
        h("button.plain", { "aria-label": `Delete own level ${number + 1}`, onclick: () => plan.during.splice(number, 1) }, icon("trash")),
      ),
      periodList(entry.periods),
      h(".padded.stack", slider(entry, `Sensitivity in own level ${number + 1}`)),
    );

  function outcome(found) {
    const list = (title, events, count) =>
      count > 0 && [
        h("h3.padded", title, count > events.length && h("span.faint", ` · ${events.length} of ${count} shown`)),
        h(".event-list.compact", events.map((event) => parts.eventRow(event, { scene: false }))),
      ];
    return [
      h(
        ".padded.stack",
        h("p", { role: "status" }, h("strong", `This would have raised ${format.counted(found.would_raise, "event")}. `), `The scene raised ${found.raised.toLocaleString()}.`),
        !found.complete && h("small", "There were so many events that only the latest are counted."),
        found.lost_real > 0 && parts.notice("degraded", "degraded", `It would have missed ${format.counted(found.lost_real, "event")} marked real or drill.`),
      ),
      list("No longer raised", found.lost, found.lost_count),
      list("Also raised", found.gained, found.gained_count),
    ];
  }

  function view(found) {
    if (!plan) {
      const periodsOf = (texts) => texts.map((text) => editable(structuredClone(found.periods[text])));
      plan = { level: found.sensitivity.level, during: found.sensitivity.during.map(({ periods, level }) => ({ periods: periodsOf(periods), level })) };
      saved = JSON.stringify(asSent());
    }
    keepPreviewFresh();
    return [
      parts.heading("Sensitivity", {
        back: { href: link`/scenes/${name}`, text: sceneName(name) },
        text: `Higher finds more, and raises more false alarms. It does not change closed hours. ${isAdmin ? "A saved change acts at once." : "You can try levels here; an administrator can save one."}`,
        actions: isAdmin && [
          h("button", { disabled: !page.unsaved(), onclick: () => (plan = null) }, "Discard"),
          h("button.primary", { disabled: !page.unsaved(), onclick: save }, "Save sensitivity"),
        ],
      }),
      h(
        ".columns",
        h(
          ".stack",
          parts.panel(
            plan.during.length ? "At all other times" : "At all times",
            null,
            h(".padded.stack", slider(plan, "Sensitivity"), preview.data && counts(preview.data), h("p.soft", budget(found.false_events_per_day))),
          ),
          plan.during.map(periodPanel),
          h(".actions", h("button", { onclick: () => plan.during.push({ periods: [nights()], level: plan.level }) }, icon("plus"), "Give some hours their own level")),
          plan.during.length > 0 && h("small", `Hours follow the scene's clock, which shows ${found.local_time.slice(11, 16)}. Where they overlap, the last level counts.`),
        ),
        parts.panel("The last 7 days", null, parts.loaded(preview, outcome)),
      ),
    ];
  }

  return () => parts.loaded(hours, view);
}
