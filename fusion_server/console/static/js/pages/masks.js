// Drawing the parts of a camera's picture that are ignored, by pointer or by keyboard.

import { link, path, put } from "../api.js";
import { act } from "../dialogs.js";
import { drawNow, h } from "../dom.js";
import * as format from "../format.js";
import { icon } from "../icons.js";
import { isAdmin } from "../live.js";
import * as parts from "../parts.js";
import { LivePicture } from "../picture.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const KEYS = [
  ["Arrows", "Move the cross or a corner; with Shift, further"],
  ["Space", "Put a corner at the cross"],
  ["Enter", "Finish the mask"],
  ["Backspace", "Take a corner away"],
  ["Escape", "Abandon the mask"],
  ["Tab", "Go from corner to corner"],
];

const inside = (point) => point.map((value) => Number(Math.min(Math.max(value, 0), 1).toFixed(4)));
const percent = ([x, y]) => `${Math.round(x * 100)}% across, ${Math.round(y * 100)}% down`;
const placed = ([x, y]) => ({ left: `${x * 100}%`, top: `${y * 100}%` });

function nudged(point, { key, shiftKey }) {
  return inside(point.map((value, axis) => value + ARROWS[key][axis] * (shiftKey ? 0.1 : 0.01)));
}

function pointOf(event) {
  const box = event.target.closest(".canvas").getBoundingClientRect();
  return inside([(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height]);
}

export function masksPage(page, name, cameraName) {
  page.title = `Masks of ${name}/${cameraName}`;
  const detail = page.resource(path`/scenes/${name}`, { everyS: 3 });
  const picture = new LivePicture(page, name, cameraName, 1000);
  let [saved, masks, draft] = [null, null, []];
  let [cross, dragged, announcement] = [[0.5, 0.5], null, ""];
  const changed = () => JSON.stringify(masks) !== JSON.stringify(saved);
  page.unsaved = () => changed() || draft.length > 0;

  function addCorner(point) {
    draft.push(point);
    announcement = `Corner ${draft.length} at ${percent(point)}.`;
  }

  function finish() {
    if (draft.length < 3) return void (announcement = "A mask needs three corners or more.");
    masks.push(draft);
    [draft, announcement] = [[], `Mask ${masks.length} is finished. It counts once you save.`];
  }

  function focusCanvas() {
    drawNow();
    document.querySelector(".canvas").focus();
  }

  function onCanvasKey(event) {
    if (event.target !== event.currentTarget) return;
    if (ARROWS[event.key]) [cross, announcement] = [nudged(cross, event), percent(nudged(cross, event))];
    else if (event.key === " ") addCorner(cross);
    else if (event.key === "Enter") finish();
    else if (event.key === "Backspace") draft.pop();
    else if (event.key === "Escape") draft = [];
    else return;
    event.preventDefault();
  }

  function handle(corners, index, label) {
    const closes = corners === draft && index === 0;
    const onkeydown = (event) => {
      if (ARROWS[event.key]) corners[index] = nudged(corners[index], event);
      else if (event.key === "Backspace" || event.key === "Delete") {
        corners.splice(index, 1);
        masks = masks.filter((mask) => mask.length >= 3);
        focusCanvas();
      } else return;
      event.preventDefault();
    };
    return h("button.corner", {
      key: `${label} ${index}`,
      class: closes && "first",
      style: placed(corners[index]),
      "aria-label": `${label}, corner ${index + 1}: ${percent(corners[index])}`,
      onkeydown,
      onpointerdown: (event) => {
        dragged = corners[index];
        if (!closes) event.target.setPointerCapture(event.pointerId);
      },
      onpointermove: (event) => {
        if (event.buttons && !closes && dragged === corners[index]) dragged = corners[index] = pointOf(event);
      },
      onclick: () => closes && finish(),
    });
  }

  function canvas(camera) {
    const trouble = !camera.pictures && "No picture leaves this camera. Draw by position.";
    const shapes = [
      masks.map((corners) => h("polygon", { points: corners.join(" ") })),
      draft.length > 0 && h("polyline", { points: [...draft, cross].join(" ") }),
    ];
    if (!isAdmin) return h(".canvas", picture.view(trouble, parts.overlay("masks", shapes)));
    const props = {
      tabindex: 0,
      role: "application",
      "aria-label": "The picture. Arrow keys move the cross, Space puts a corner, Enter finishes the mask.",
      onkeydown: onCanvasKey,
      onpointermove: (event) => (cross = pointOf(event)),
      onclick: (event) => event.target.closest(".corner") || addCorner((cross = pointOf(event))),
    };
    return h(
      ".canvas.editable",
      props,
      picture.view(trouble, parts.overlay("masks", shapes)),
      h("span.cross", { style: placed(cross) }),
      masks.map((corners, n) => corners.map((_, index) => handle(corners, index, `Mask ${n + 1}`))),
      draft.map((_, index) => handle(draft, index, "New mask")),
    );
  }

  async function save() {
    if (draft.length) finish();
    if (draft.length) return;
    const sent = structuredClone(masks);
    const work = () => put(path`/scenes/${name}/cameras/${cameraName}/masks`, { masks: sent });
    if (await act(work, `Saved. The masks of ${cameraName} apply from now on.`)) [saved, announcement] = [sent, ""];
    drawNow();
  }

  function view(scene) {
    const camera = scene.cameras.find((each) => each.name === cameraName);
    if (!camera) return parts.empty("camera", "There is no such camera");
    saved ??= camera.masks;
    masks ??= structuredClone(saved);
    const discard = () => ([masks, draft, announcement] = [null, [], ""]);
    const item = (corners, n) =>
      h(
        "li",
        h("span", `Mask ${n + 1} `, h("span.faint", `· ${format.counted(corners.length, "corner")}`)),
        isAdmin && h("button.plain", { "aria-label": `Delete mask ${n + 1}`, onclick: () => masks.splice(n, 1) }, icon("trash")),
      );
    return [
      parts.heading(`Masks of ${cameraName}`, {
        back: { href: link`/scenes/${name}`, text: name },
        text: "Movement under a mask is ignored: a road, a tree, a screen or a clock.",
        actions: isAdmin && [
          h("button", { disabled: !page.unsaved(), onclick: discard }, "Discard"),
          h("button.primary", { disabled: !page.unsaved(), onclick: save }, "Save masks"),
        ],
      }),
      h(
        ".columns",
        h(
          ".stack",
          canvas(camera),
          isAdmin && h(
            ".actions",
            h("button", { disabled: draft.length < 3, onclick: () => (finish(), focusCanvas()) }, icon("check"), "Finish mask"),
            h("button", { disabled: !draft.length, onclick: () => draft.pop() }, icon("undo"), "Undo corner"),
            h("span.soft", { role: "status" }, announcement || "Click or tap each corner, then the first one again."),
          ),
        ),
        h(
          ".stack",
          parts.panel("Masks", null, masks.length ? h("ul.items", masks.map(item)) : parts.empty("mask", "No masks", "The whole picture is watched.")),
          isAdmin && h("p.soft", "A change acts at once. The scene keeps watching with what it has learned."),
          isAdmin && h(".desktop", parts.panel("By keyboard", null, h(".padded", h("dl.keys", KEYS.map(([key, text]) => [h("dt", h("kbd", key)), h("dd", text)]))))),
        ),
      ),
    ];
  }

  return () => parts.loaded(detail, view);
}
