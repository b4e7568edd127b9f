// Links to each scene's masks, schedule and retention, and how full the store is.

import { get, link, path, put } from "../../api.js";
import { act, ask, showToast } from "../../dialogs.js";
import { h } from "../../dom.js";
import * as format from "../../format.js";
import { icon } from "../../icons.js";
import { isAdmin, live } from "../../live.js";
import { sceneName, shownName } from "../../names.js";
import * as parts from "../../parts.js";

export function scenesTab(page) {
  const storage = page.resource("/storage", { everyS: 10 });
  const row = ({ name, cameras, quiet }) => [
    name,
    h("a", { href: link`/scenes/${name}` }, h("strong", sceneName(name))),
    h(".actions", cameras.map((camera) => h("a.button", { href: link`/scenes/${name}/masks/${camera.name}` }, icon("mask"), shownName(camera)))),
    h("a.button", { href: link`/scenes/${name}/schedule` }, icon("calendar"), armed(quiet)),
    h("button", { "aria-label": `Retention of ${name}`, onclick: () => act(() => editRetention(name)) }, "Retention"),
  ];
  return () => [
    parts.panel(
      "Masks and schedules",
      null,
      live.status
        ? parts.table(["Scene", "Masks", "Schedule", ""], live.status.scenes.toSorted((a, b) => a.name.localeCompare(b.name)).map(row))
        : parts.loading(),
    ),
    parts.panel("Storage", null, h(".padded.stack", parts.loaded(storage, storageView))),
  ];
}

async function editRetention(name) {
  const address = path`/scenes/${name}/retention`;
  const { own, site } = await get(address);
  const days = (key, label, help) =>
    parts.field(label, h("input", { name: key, type: "number", min: 0.01, max: 36500, step: "any", value: own[key], placeholder: `${site[key]}, as for the site`, disabled: !isAdmin }), help);
  const save = (values) => put(address, Object.fromEntries(Object.entries(values).map(([key, text]) => [key, text ? Number(text) : null])));
  ask({
    title: `Retention of ${name}`,
    action: isAdmin ? "Save" : "Close",
    body: [
      days("evidence_days", "Days to keep pictures and clips", "Those of an event marked real stay as long as the event."),
      days("event_days", "Days to keep events"),
      h("p.soft", "What is older is deleted for good within minutes, but for events that someone chose to keep."),
    ],
    submit: isAdmin && ((values) => save(values).then(() => showToast(`Saved the retention of ${name}.`))) || null,
  });
}

function armed({ armed, by_hand, schedule_changes_s }) {
  if (by_hand) return `${format.capital(by_hand.kind)} by hand`;
  if (!schedule_changes_s) return "Always armed";
  return `Armed ${armed ? "until" : "from"} ${format.moment(schedule_changes_s, format.minute)}`;
}

function storageView({ used_bytes, limit_bytes }) {
  return [
    h("p", `Events, pictures and clips take ${format.bytes(used_bytes)} of ${format.bytes(limit_bytes)}.`),
    h("progress", { value: used_bytes, max: limit_bytes, "aria-label": "Storage used" }),
    h("small", "Files of moments and false events go first, and kept events stay. The limits are under ", h("code", "storage"), " in viewfuse.yml."),
  ];
}
