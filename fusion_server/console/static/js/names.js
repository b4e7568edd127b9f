// What people see scenes and cameras called: the display name, or else the name.

import { live } from "./live.js";

let [indexed, scenes] = [null, new Map()];

function sceneOf(name) {
  if (indexed !== live.status) {
    indexed = live.status;
    scenes = new Map(indexed.scenes.map((scene) => [scene.name, scene]));
  }
  return scenes.get(name);
}

export const sceneName = (name) => sceneOf(name)?.display_name || name;

export const cameraName = (scene, name) => sceneOf(scene)?.cameras.find((camera) => camera.name === name)?.display_name || name;

export const cameraNames = (scene, names) => names.map((name) => cameraName(scene, name));

/** Of a scene or a camera from the status. */
export const shownName = (each) => each.display_name || each.name;

export const byShownName = (a, b) => shownName(a).localeCompare(shownName(b), undefined, { numeric: true });
