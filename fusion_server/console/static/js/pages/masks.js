// The parts of a camera's picture that are ignored.

import { link, path, put } from "../api.js";
import { act } from "../dialogs.js";
import { drawNow, h } from "../dom.js";
import { isAdmin } from "../live.js";
import * as parts from "../parts.js";
import { LivePicture } from "../picture.js";
import { keyboardHelp, polygonEditor } from "../polygons.js";

export function masksPage(page, name, cameraName) {
  page.title = `Masks of ${name}/${cameraName}`;
  const detail = page.resource(path`/scenes/${name}`, { everyS: 3 });
  const picture = new LivePicture(page, name, cameraName, 1000);
  let [saved, masks, editor] = [null, null, null];
  page.unsaved = () => editor != null && (JSON.stringify(masks) !== JSON.stringify(saved) || editor.isDrawing());

  async function save() {
    if (!editor.settle()) return;
    const sent = structuredClone(masks);
    const work = () => put(path`/scenes/${name}/cameras/${cameraName}/masks`, { masks: sent });
    if (await act(work, `Saved. The masks of ${cameraName} apply from now on.`)) saved = sent;
    drawNow();
  }

  function view(scene) {
    const camera = scene.cameras.find((each) => each.name === cameraName);
    if (!camera) return parts.empty("camera", "There is no such camera");
    saved ??= camera.masks;
    editor ??= polygonEditor("mask", picture, (masks = structuredClone(saved)));
    return [
      parts.heading(`Masks of ${cameraName}`, {
        back: { href: link`/scenes/${name}`, text: name },
        text: "Movement under a mask is ignored: a road, a tree, a screen or a clock.",
        actions: isAdmin && [
          h("button", { disabled: !page.unsaved(), onclick: () => (editor = null) }, "Discard"),
          h("button.primary", { disabled: !page.unsaved(), onclick: save }, "Save masks"),
        ],
      }),
      h(
        ".columns",
        h(".stack", editor.view(camera)),
        h(
          ".stack",
          parts.panel("Masks", null, editor.list() || parts.empty("mask", "No masks", "The whole picture is watched.")),
          isAdmin && h("p.soft", "A change acts at once. The scene keeps watching with what it has learned."),
          keyboardHelp(),
        ),
      ),
    ];
  }

  return () => parts.loaded(detail, view);
}
