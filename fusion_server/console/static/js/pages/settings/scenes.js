// Links to each scene's masks and schedule, and how full the store is.

import { link } from "../../api.js";
import { h } from "../../dom.js";
import * as format from "../../format.js";
import { icon } from "../../icons.js";
import { live } from "../../live.js";
import * as parts from "../../parts.js";

export function scenesTab(page) {
  const storage = page.resource("/storage", { everyS: 10 });
  const row = ({ name, cameras, quiet }) => [
    name,
    h("a", { href: link`/scenes/${name}` }, h("strong", name)),
    h(".actions", cameras.map((camera) => h("a.button", { href: link`/scenes/${name}/masks/${camera.name}` }, icon("mask"), camera.name))),
    h("a.button", { href: link`/scenes/${name}/schedule` }, icon("calendar"), armed(quiet)),
  ];
  return () => [
    parts.panel(
      "Masks and schedules",
      null,
      live.status
        ? parts.table(["Scene", "Masks", "Schedule"], live.status.scenes.toSorted((a, b) => a.name.localeCompare(b.name)).map(row))
        : parts.loading(),
    ),
    parts.panel("Storage", null, h(".padded.stack", parts.loaded(storage, storageView))),
  ];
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
    h("small", "The oldest clips go first, and kept events stay. The limits are under ", h("code", "storage"), " in viewfuse.yml."),
  ];
}
