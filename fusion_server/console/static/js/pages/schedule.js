// The weekly hours in which a scene's events alert operators.

import { link, path, put, remove } from "../api.js";
import { act } from "../dialogs.js";
import { h, redraw } from "../dom.js";
import * as format from "../format.js";
import { icon } from "../icons.js";
import { isAdmin } from "../live.js";
import { sceneName } from "../names.js";
import * as parts from "../parts.js";
import { editable, nights, periodList, periodText, weekBars, zoneSelect } from "../periods.js";

export function schedulePage(page, name) {
  page.title = `Schedule of ${name}`;
  const address = path`/scenes/${name}`;
  const [detail, hours] = [page.resource(address), page.resource(`${address}/hours`)];
  let [saved, plan] = [null, null];
  page.unsaved = () => plan != null && JSON.stringify(plan) !== saved;

  async function save() {
    const sent = JSON.stringify(plan);
    const body = { time_zone: plan.time_zone, armed: plan.periods.map(periodText) };
    const work = () => (body.armed.length ? put(`${address}/schedule`, body) : remove(`${address}/schedule`));
    if (await act(work, "The schedule is saved.")) saved = sent;
    redraw();
  }

  function editor() {
    return parts.panel(
      "Armed periods",
      h("button", { onclick: () => plan.periods.push(nights()) }, icon("plus"), "Add a period"),
      plan.periods.length
        ? [
            periodList(plan.periods),
            h(".padded", zoneSelect(plan.time_zone, (zone) => (plan.time_zone = zone))),
          ]
        : parts.empty("calendar", "Always armed", "Add a period to alert only at certain times."),
    );
  }

  function view({ schedule }, hours) {
    if (!plan) {
      const periods = (schedule?.periods ?? []).map(editable);
      saved ??= JSON.stringify({ time_zone: schedule?.time_zone ?? hours.time_zone ?? format.zone, periods });
      plan = JSON.parse(saved);
    }
    return [
      parts.heading("Weekly schedule", {
        back: { href: link`/scenes/${name}`, text: sceneName(name) },
        text: "Events alert people while the scene is armed. At other times they are only stored. A blind scene always alerts.",
        actions: isAdmin && [
          h("button", { disabled: !page.unsaved(), onclick: () => (plan = null) }, "Discard"),
          h("button.primary", { disabled: !page.unsaved(), onclick: save }, "Save schedule"),
        ],
      }),
      parts.panel("Armed hours", h("span.soft", plan.periods.length ? plan.time_zone : "Always"), h(".padded", weekBars(plan.periods, "Not armed"))),
      isAdmin ? editor() : h("p.soft", "Administrators can change the schedule."),
    ];
  }

  return () => parts.loaded(detail, (scene) => parts.loaded(hours, (found) => view(scene, found)));
}
