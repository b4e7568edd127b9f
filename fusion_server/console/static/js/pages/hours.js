// A scene's learned week as a heat map, its time zone, and its closed hours with their zones.

import { link, path, put } from "../api.js";
import { act } from "../dialogs.js";
import { h, redraw } from "../dom.js";
import * as format from "../format.js";
import { icon } from "../icons.js";
import { isAdmin } from "../live.js";
import { sceneName } from "../names.js";
import * as parts from "../parts.js";
import { clock, DAYS, editable, hourAxis, nights, periodList, periodText, saveInZone, weekBars, zoneSelect } from "../periods.js";
import { LivePicture } from "../picture.js";
import { polygonEditor } from "../polygons.js";

const SLOTS = 48;
/** A share of the picture under which any one walker is more than is usual. */
const EMPTY = 0.005;

export function hoursPage(page, name) {
  page.title = `Hours of ${name}`;
  const address = path`/scenes/${name}`;
  const [detail, hours] = [page.resource(address, { everyS: 5 }), page.resource(`${address}/hours`, { everyS: 5 })];
  const pictures = new Map();
  let [saved, rules, drawing, shownView, pointed] = [null, null, null, null, null];
  const asSent = () =>
    rules.map(({ periods, zones }) => ({
      periods: periods.map(periodText),
      zones: Object.fromEntries(Object.entries(zones).filter(([, polygons]) => polygons.length)),
    })).filter((rule) => rule.periods.length);
  page.unsaved = () => rules != null && (JSON.stringify(asSent()) !== saved || Boolean(drawing?.editor.isDrawing()));

  async function save() {
    if (drawing && !drawing.editor.settle()) return;
    const closed = asSent();
    const sent = JSON.stringify(closed);
    if (await saveInZone(address, hours, closed.length > 0, () => put(`${address}/closed`, { closed }), "The closed hours are saved, and in force.")) saved = sent;
    redraw();
  }

  function draw(rule, camera) {
    if (drawing && !drawing.editor.settle()) return;
    if (drawing?.rule === rule && drawing.camera === camera) return void (drawing = null);
    if (!pictures.has(camera)) pictures.set(camera, new LivePicture(page, name, camera, 1000));
    drawing = { rule, camera, editor: polygonEditor("zone", pictures.get(camera), (rule.zones[camera] ??= [])) };
  }

  function rulePanel(rule, number, cameras) {
    const zoned = cameras.map((camera) => camera.name).filter((camera) => rule.zones[camera]?.length);
    const open = drawing?.rule === rule && cameras.find((camera) => camera.name === drawing.camera);
    const choice = ({ name: camera }) =>
      h("button", { "aria-pressed": open?.name === camera, onclick: () => draw(rule, camera) }, icon("mask"), `Zones of ${camera}`, zoned.includes(camera) && ` (${rule.zones[camera].length})`);
    const remove = () => (rules.splice(number, 1), open && (drawing = null));
    return parts.panel(
      rules.length > 1 ? `Closed hours ${number + 1}` : "Closed hours",
      isAdmin && h(
        ".actions",
        h("button", { onclick: () => rule.periods.push(nights()) }, icon("plus"), "Add a period"),
        h("button.plain", { "aria-label": `Delete closed hours ${number + 1}`, onclick: remove }, icon("trash")),
      ),
      rule.periods.length ? h(".padded.closed", weekBars(rule.periods, "Not closed")) : h("p.padded.soft", "Add a period, or this entry is not saved."),
      isAdmin && periodList(rule.periods),
      h(
        ".padded.stack",
        h("p.soft", zoned.length ? `Only the zones of ${format.listed(zoned)} are closed.` : "All that the cameras see is closed. Draw zones to close only those."),
        h(".actions", cameras.map(choice)),
        open && h(".columns", h(".stack", drawing.editor.view(open)), h(".stack", drawing.editor.list())),
      ),
    );
  }

  function weekPanel({ weeks, local_time, time_zone }) {
    const views = Object.keys(weeks);
    const view = views.includes(shownView) ? shownView : views[0];
    const { usual, days } = weeks[view];
    const most = Math.max(...usual, 0.05);
    const wall = new Date(`${local_time.slice(0, 19)}Z`);
    const present = ((wall.getUTCDay() + 6) % 7) * SLOTS + wall.getUTCHours() * 2 + Math.floor(wall.getUTCMinutes() / 30);
    const meaning = (slot) => {
      if (usual[slot] == null) return `not judged yet; seen on ${format.counted(days[slot], "day")}, and it needs ten minutes from three days`;
      const level = usual[slot] < EMPTY ? "empty, so any walker raises an event" : `at its busiest, ${Math.max(Math.round(usual[slot] * 100), 1)}% of the picture has movers`;
      return `${level} (from ${format.counted(days[slot], "day")})`;
    };
    const words = (slot) => `${DAYS[Math.floor(slot / SLOTS)]} ${clock((slot % SLOTS) * 30)}: ${meaning(slot)}.`;
    const shade = (share) => ({ "--heat": `${share < EMPTY ? 0 : 18 + 82 * Math.sqrt(share / most)}%` });
    const cell = (slot) =>
      h("i", {
        class: [usual[slot] == null && "unjudged", slot === present && "present"].filter(Boolean).join(" "),
        style: shade(usual[slot] ?? 0),
        onpointerenter: () => (pointed = slot),
      });
    const row = (text, day) => {
      const slots = Array.from({ length: SLOTS }, (_, n) => day * SLOTS + n);
      const count = (test) => slots.filter((slot) => test(usual[slot])).length / 2;
      const label = `${count((u) => u != null && u < EMPTY)} hours empty, ${count((u) => u >= EMPTY)} with movement, ${count((u) => u == null)} not judged yet`;
      return [h("span", text), h(".heat", { role: "img", "aria-label": label }, slots.map(cell))];
    };
    const key = (props, text) => h("span", h(".heat", h("i", props)), text);
    const setZone = (zone) => zone && act(() => put(`${address}/time-zone`, { time_zone: zone }).then(hours.refresh), "The time zone is saved.");
    return parts.panel(
      "The learned week",
      views.length > 1 && parts.select({ "aria-label": "Camera", onchange: (event) => (shownView = event.target.value) }, views.map((each) => [each, each]), view),
      h(
        ".padded.stack",
        h(".week", { onpointerleave: (event) => event.pointerType === "mouse" && (pointed = null) }, DAYS.map(row), h("span"), hourAxis()),
        h(".heat-keys", key({ class: "unjudged" }, "not judged yet"), key({ style: shade(0) }, "empty"), key({ style: shade(most / 8) }, "quiet"), key({ style: shade(most) }, "busiest")),
        h("p.heat-words", pointed == null && "Now, ", words(pointed ?? present)),
        h(
          ".narrow",
          isAdmin && zoneSelect(time_zone ?? "", setZone, ...(time_zone ? [] : [["", "The server's own"]])),
          h("small", `The scene's clock shows ${local_time.slice(11, 16)} (${time_zone ?? `UTC${local_time.slice(19)}, the server's own zone`}). All hours on this page follow it.`),
        ),
      ),
    );
  }

  function view(scene, found) {
    if (!rules) {
      rules = found.closed.map(({ periods, zones }) => ({ periods: periods.map((text) => editable(structuredClone(found.periods[text]))), zones: structuredClone(zones) }));
      saved = JSON.stringify(asSent());
    }
    const add = isAdmin && h("button", { onclick: () => rules.push({ periods: [nights()], zones: {} }) }, icon("plus"), rules.length ? "Add other hours for other zones" : "Add closed hours");
    return [
      parts.heading("Hours", {
        back: { href: link`/scenes/${name}`, text: sceneName(name) },
        text: "The scene learns how much moves at each hour, and raises an event at about twice that. In closed hours, any person or vehicle raises one.",
      }),
      weekPanel(found),
      rules.map((rule, number) => rulePanel(rule, number, scene.cameras)),
      !rules.length && parts.panel("Closed hours", null, parts.empty("lock", "Never closed", "If nobody should be here at certain hours, say so. That works from the first day.", add)),
      scene.schedule && rules.length > 0 && parts.notice("", "calendar", "This scene has a ", h("a", { href: link`/scenes/${name}/schedule` }, "schedule"), ". While it is not armed, closed hours alert nobody."),
      isAdmin && (rules.length > 0 || page.unsaved()) && h(
        ".actions",
        h("button.primary", { disabled: !page.unsaved(), onclick: save }, "Save closed hours"),
        h("button", { disabled: !page.unsaved(), onclick: () => ([rules, drawing] = [null, null]) }, "Discard"),
        rules.length > 0 && add,
      ),
    ];
  }

  return () => parts.loaded(detail, (scene) => parts.loaded(hours, (found) => view(scene, found)));
}
