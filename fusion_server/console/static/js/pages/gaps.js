// The times in which scenes were not watched, newest first.

import { link } from "../api.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { icon } from "../icons.js";
import { live, now } from "../live.js";
import { cameraNames, sceneName } from "../names.js";
import * as parts from "../parts.js";
import { setQuery } from "../router.js";

const PAGE = 50;

export function gapsPage(page) {
  page.title = "Gaps";
  const { query } = page;
  const given = () => ["scene", "until_s"].filter((name) => query.get(name)).map((name) => [name, query.get(name)]);
  const list = page.resource(() => `/gaps?${new URLSearchParams([...given(), ["limit", PAGE]])}`, { everyS: 3 });

  function change(name, value) {
    query.delete("until_s");
    if (value) query.set(name, value);
    else query.delete(name);
    setQuery(query);
    list.refresh();
    scrollTo(0, 0);
  }

  const view = ({ gaps }) => [
    gaps.length
      ? h(".panel", gapTable(gaps))
      : parts.empty("check", "No gap is on record"),
    h(
      ".actions.centred",
      query.get("until_s") && h("button", { onclick: () => change("until_s", "") }, icon("back"), "Newest"),
      gaps.length === PAGE && h("button", { onclick: () => change("until_s", gaps.at(-1).start_s) }, "Older", icon("forward")),
    ),
  ];

  return () => {
    const chosen = query.get("scene") ?? "";
    const names = [...new Set([...(live.status?.scenes ?? []).map((scene) => scene.name), chosen])].filter(Boolean).sort();
    const scenes = [["", "All scenes"], ...names.map((name) => [name, sceneName(name)])];
    return [
      parts.heading("Gaps", {
        back: { href: link`/`, text: "Overview" },
        text: `When cameras were not watched, and why · Times are in ${format.zone}`,
      }),
      h(".filters.open", parts.field("Scene", parts.select({ onchange: (event) => change("scene", event.target.value) }, scenes, chosen))),
      parts.loaded(list, view),
    ];
  };
}

const row = (gap) => [
  `${gap.scene} ${gap.cameras} ${gap.start_s}`,
  format.time(gap.start_s),
  [format.duration((gap.end_s ?? now()) - gap.start_s), gap.end_s == null && h("small.problem", "Still going on")],
  [h("a", { href: link`/scenes/${gap.scene}` }, sceneName(gap.scene)), h("small", format.listed(cameraNames(gap.scene, gap.cameras)))],
  [parts.CAUSES[gap.cause], gap.partial && h("small", "Some pictures were scored")],
  gap.scored_late_s > 0 ? format.duration(gap.scored_late_s) : "–",
];

export const gapTable = (gaps) => parts.table(["From", "For", "Where", "Cause", "Scored late"], gaps.map(row));
