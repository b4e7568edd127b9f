// The parts of a camera's picture that are ignored, and those that are also blanked.

import { link, path, put } from "../api.js";
import { act } from "../dialogs.js";
import { drawNow, h } from "../dom.js";
import { isAdmin } from "../live.js";
import { sceneName } from "../names.js";
import * as parts from "../parts.js";
import { LivePicture } from "../picture.js";
import { keyboardHelp, polygonEditor } from "../polygons.js";

const IGNORED = {
  title: "Masks",
  field: "masks",
  route: "masks",
  text: "Movement under a mask is ignored: a road, a tree, a screen or a clock. It still shows in pictures.",
  none: "The whole picture is watched.",
  effect: "A change acts at once. The scene keeps watching with what it has learned.",
  other: ["privacy", "Privacy masks"],
};
const BLANKED = {
  title: "Privacy masks",
  field: "privacy_masks",
  route: "privacy-masks",
  text: "What lies under a privacy mask is not watched, and is black in pictures and clips: a window, a keypad, a neighbour's garden.",
  none: "Pictures and clips show all that the camera sees.",
  effect: "The camera's edge blanks it from the moment you save. Pictures and clips that are stored already stay as they are. Check the masks if the camera is turned.",
  other: ["masks", "Masks that only ignore"],
};

export const masksPage = (page, name, cameraName) => editingPage(IGNORED, page, name, cameraName);
export const privacyMasksPage = (page, name, cameraName) => editingPage(BLANKED, page, name, cameraName);

function editingPage(kind, page, name, cameraName) {
  page.title = `${kind.title} of ${name}/${cameraName}`;
  const detail = page.resource(path`/scenes/${name}`, { everyS: 3 });
  const picture = new LivePicture(page, name, cameraName, 1000);
  let [saved, masks, editor] = [null, null, null];
  page.unsaved = () => editor != null && (JSON.stringify(masks) !== JSON.stringify(saved) || editor.isDrawing());

  async function save() {
    if (!editor.settle()) return;
    const sent = structuredClone(masks);
    const work = () => put(path`/scenes/${name}/cameras/${cameraName}/${kind.route}`, { masks: sent });
    if (await act(work, `Saved. The ${kind.title.toLowerCase()} of ${cameraName} apply from now on.`)) saved = sent;
    drawNow();
  }

  function view(scene) {
    const camera = scene.cameras.find((each) => each.name === cameraName);
    if (!camera) return parts.empty("camera", "There is no such camera");
    saved ??= camera[kind.field];
    editor ??= polygonEditor("mask", picture, (masks = structuredClone(saved)));
    return [
      parts.heading(`${kind.title} of ${cameraName}`, {
        back: { href: link`/scenes/${name}`, text: sceneName(name) },
        text: kind.text,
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
          parts.panel(
            kind.title,
            h("a", { href: link`/scenes/${name}/${kind.other[0]}/${cameraName}` }, kind.other[1]),
            editor.list() || parts.empty("mask", `No ${kind.title.toLowerCase()}`, kind.none),
          ),
          isAdmin && h("p.soft", kind.effect),
          keyboardHelp(),
        ),
      ),
    ];
  }

  return () => parts.loaded(detail, view);
}
