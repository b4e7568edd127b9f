// Every camera on one screen, in an order that does not change.

import { link, path } from "../api.js";
import { h } from "../dom.js";
import { icon } from "../icons.js";
import { live } from "../live.js";
import { byShownName, shownName } from "../names.js";
import * as parts from "../parts.js";
import { livePictures, refreshMs } from "../picture.js";
import { summary } from "./overview.js";

const NARROWEST_PX = 150;
const GAP_PX = 6;
const CAPTION_PX = 46;

export function wallPage(page) {
  page.title = "Wall";
  const pictures = livePictures(page);
  keepScreenOn(page);

  function tile(scene, camera, count) {
    // A camera that is not scored must not look calm because the rest of its scene is.
    const look = parts.look(scene) === "watching" && !parts.isWorking(camera) ? "degraded" : parts.look(scene);
    const isNew = !scene.event_active && live.status.alarms.events.some((event) => event.scene === scene.name);
    const quiet = parts.quietWord(scene);
    const name = [shownName(scene), scene.cameras.length > 1 && shownName(camera)].filter(Boolean).join(" · ");
    return h(
      "a.card.wall-tile",
      { key: path`${scene.name}/${camera.name}`, class: look, href: link`/scenes/${scene.name}`, title: `${name}: ${parts.situation(scene)}` },
      pictures.view(scene.name, camera, refreshMs(count)),
      h("header", h("h2", name)),
      h(
        ".wall-state",
        // A tile has room for two words, and a scene that alerts nobody always says so.
        !(isNew && quiet && look === "watching") && parts.badge(look, look, look[0].toUpperCase() + look.slice(1)),
        isNew && (!quiet || look === "watching") && parts.badge("new", "bell", "New"),
        quiet && h("span.fact", icon("quiet"), quiet),
      ),
    );
  }

  return () => {
    if (!live.status) return parts.loading();
    const { scenes } = live.status;
    pictures.keepOnly(scenes);
    const all = scenes.toSorted(byShownName).flatMap((scene) => scene.cameras.map((camera) => [scene, camera]));
    return [
      parts.heading(live.stale ? "State unknown" : summary(scenes), {
        actions: [
          document.fullscreenEnabled && !document.fullscreenElement &&
            h("button", { onclick: () => document.documentElement.requestFullscreen() }, "Full screen"),
          h("a.button", { href: link`/` }, "Overview"),
        ],
      }),
      h(".perishable", h(".wall", { style: { "--columns": columns(all.length) } }, all.map((each) => tile(...each, all.length)))),
    ];
  };
}

/** The fewest columns in which all fit above the alarms. If none do, the page scrolls. */
function columns(count) {
  const box = document.querySelector(".wall")?.getBoundingClientRect();
  const width = box?.width ?? innerWidth;
  const height = innerHeight - (box ? box.top + scrollY : 140) - document.querySelector("#alarms").offsetHeight;
  const most = Math.max(Math.floor(width / NARROWEST_PX), 1);
  for (let across = 1; across < most; across++) {
    if (Math.ceil(count / across) * ((width / across - GAP_PX) * (9 / 16) + CAPTION_PX + GAP_PX) <= height) return across;
  }
  return most;
}

/** Browsers grant this over HTTPS or on localhost, and withdraw it whenever the tab is hidden. */
function keepScreenOn(page) {
  let lock = null;
  const ask = async () => {
    if (!document.hidden) lock = await navigator.wakeLock?.request().catch(() => null);
    if (page.signal.aborted) lock?.release();
  };
  document.addEventListener("visibilitychange", ask, { signal: page.signal });
  page.signal.addEventListener("abort", () => lock?.release());
  ask();
}
