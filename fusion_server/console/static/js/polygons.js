// Drawing polygons on a camera's live picture, by pointer or by keyboard.

import { drawNow, h } from "./dom.js";
import * as format from "./format.js";
import { icon } from "./icons.js";
import { isAdmin } from "./live.js";
import * as parts from "./parts.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const KEYS = [
  ["Arrows", "Move the cross or a corner; with Shift, further"],
  ["Space", "Put a corner at the cross"],
  ["Enter", "Finish the shape"],
  ["Backspace", "Take a corner away"],
  ["Escape", "Abandon the shape"],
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

/** An editor that changes `polygons` in place. `noun` is "mask" or "zone". */
export function polygonEditor(noun, picture, polygons) {
  const title = format.capital(noun);
  let [draft, cross, dragged, announcement] = [[], [0.5, 0.5], null, ""];

  function addCorner(point) {
    draft.push(point);
    announcement = `Corner ${draft.length} at ${percent(point)}.`;
  }

  function finish() {
    if (draft.length < 3) return void (announcement = `A ${noun} needs three corners or more.`);
    polygons.push(draft);
    [draft, announcement] = [[], `${title} ${polygons.length} is finished. It counts once you save.`];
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
        if (corners !== draft && corners.length < 3) polygons.splice(polygons.indexOf(corners), 1);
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
      polygons.map((corners) => h("polygon", { points: corners.join(" ") })),
      draft.length > 0 && h("polyline", { points: [...draft, cross].join(" ") }),
    ];
    if (!isAdmin) return h(".canvas", picture.view(trouble, parts.overlay(`${noun}s`, shapes)));
    const props = {
      tabindex: 0,
      role: "application",
      "aria-label": `The picture. Arrow keys move the cross, Space puts a corner, Enter finishes the ${noun}.`,
      onkeydown: onCanvasKey,
      onpointermove: (event) => (cross = pointOf(event)),
      onclick: (event) => event.target.closest(".corner") || addCorner((cross = pointOf(event))),
    };
    return h(
      ".canvas.editable",
      props,
      picture.view(trouble, parts.overlay(`${noun}s`, shapes)),
      h("span.cross", { style: placed(cross) }),
      polygons.map((corners, n) => corners.map((_, index) => handle(corners, index, `${title} ${n + 1}`))),
      draft.map((_, index) => handle(draft, index, `New ${noun}`)),
    );
  }

  const item = (corners, n) =>
    h(
      "li",
      h("span", `${title} ${n + 1} `, h("span.faint", `· ${format.counted(corners.length, "corner")}`)),
      isAdmin && h("button.plain", { "aria-label": `Delete ${noun} ${n + 1}`, onclick: () => polygons.splice(n, 1) }, icon("trash")),
    );

  return {
    isDrawing: () => draft.length > 0,
    /** Finish what is being drawn. False if it has too few corners. */
    settle() {
      if (draft.length) finish();
      if (!draft.length) announcement = "";
      return !draft.length;
    },
    view: (camera) => [
      canvas(camera),
      isAdmin && h(
        ".actions",
        h("button", { disabled: draft.length < 3, onclick: () => (finish(), focusCanvas()) }, icon("check"), `Finish ${noun}`),
        h("button", { disabled: !draft.length, onclick: () => draft.pop() }, icon("undo"), "Undo corner"),
        h("span.soft", { role: "status" }, announcement || "Click or tap each corner, then the first one again."),
      ),
    ],
    list: () => polygons.length > 0 && h("ul.items", polygons.map(item)),
  };
}

export const keyboardHelp = () =>
  isAdmin && h(".desktop", parts.panel("By keyboard", null, h(".padded", h("dl.keys", KEYS.map(([key, text]) => [h("dt", h("kbd", key)), h("dd", text)])))));
