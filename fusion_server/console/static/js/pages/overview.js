// Every scene at a glance, the worst first.

import { link } from "../api.js";
import { Chart } from "../chart.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { icon } from "../icons.js";
import { live, now } from "../live.js";
import { shownName } from "../names.js";
import * as parts from "../parts.js";
import { livePictures, refreshMs } from "../picture.js";
import { followScores } from "../scores.js";

/** With more scenes than this, each is a small tile without a chart. */
const MOST_CARDS = 6;
const TREND_S = 120;
const LOOKS = ["event", "blind", "degraded", "learning", "watching"];

export function overviewPage(page) {
  page.title = "Overview";
  const latest = page.resource("/events?raised=true&limit=6", { when: () => live.status?.revision });
  const made = new Map();
  const once = (key, make) => made.get(key) ?? made.set(key, make()).get(key);
  const shown = livePictures(page);
  let [only, search] = [null, ""];

  function pictures(scene, most, everyMs = 1000) {
    const usable = scene.cameras.filter((camera) => camera.state === "ok" && camera.pictures);
    const cameras = most > 1 ? scene.cameras : [...usable, ...scene.cameras];
    const tag = (camera) => (everyMs === 1000 || scene.cameras.length > 1) && h("span.tag", shownName(camera));
    return cameras.slice(0, most).map((camera) => h("div", { key: camera.name }, shown.view(scene.name, camera, everyMs, tag(camera))));
  }

  function card(scene, alone) {
    const [chart, scores] = once(scene.name, () => [
      new Chart(page, { small: true }),
      followScores(page, scene.name, () => TREND_S),
    ]);
    return h(
      "a.card",
      { key: scene.name, class: parts.look(scene), href: link`/scenes/${scene.name}` },
      h("header", h("h2", shownName(scene)), parts.stateBadge(scene)),
      h(".card-pictures", { class: alone && "several" }, pictures(scene, alone ? 3 : 1)),
      h(
        ".card-body",
        h(".line", h("p", parts.situation(scene)), scene.score != null && h("strong.score", format.score(scene.score))),
        scene.state === "learning"
          ? parts.learningProgress(scene.learning)
          : chart.show({ trace: scores.trace, from_s: now() - TREND_S, to_s: now() }),
        h("footer", cameraCount(scene), newEvent(scene) || lastEvent(scene), parts.quietBadge(scene.quiet)),
      ),
    );
  }

  function scenesView(all) {
    if (!all.length) {
      return parts.empty("camera", "No scenes yet", ["Add a camera in ", h("a", { href: link`/settings/cameras` }, "the settings"), ", or with ", h("code", "viewfuse camera add"), "."]);
    }
    if (all.length <= MOST_CARDS) {
      return h(".cards", { class: all.length === 1 && "alone" }, all.map((scene) => card(scene, all.length === 1)));
    }
    const found = all.filter(
      (scene) => (!only || parts.look(scene) === only) && `${scene.name} ${scene.display_name}`.toLowerCase().includes(search),
    );
    const oninput = (event) => (search = event.target.value.trim().toLowerCase());
    return h(
      ".stack",
      h("input", { type: "search", placeholder: "Find a scene", "aria-label": "Find a scene", oninput }),
      found.length ? h(".tiles", found.map((scene) => tile(scene, pictures(scene, 1, refreshMs(all.length))))) : parts.empty("overview", "No scene matches"),
    );
  }

  function tally(scenes) {
    return LOOKS.map((look) => {
      const count = scenes.filter((scene) => parts.look(scene) === look).length;
      const props = { class: look, "aria-pressed": only === look, onclick: () => (only = only === look ? null : look) };
      return (count > 0 || only === look) && h("button.tally", props, icon(look), h("strong", count), look);
    });
  }

  return () => {
    if (!live.status) return parts.loading();
    const { scenes } = live.status;
    shown.keepOnly(scenes);
    const cameras = scenes.flatMap((scene) => scene.cameras);
    const working = cameras.filter(isUp).length;
    const counts = `${format.counted(scenes.length, "scene")} · ${working} of ${format.counted(cameras.length, "camera")} working`;
    const text = [`${counts} · `, h("a", { href: link`/gaps` }, "Gaps"), " · ", h("a", { href: link`/wall` }, "Wall")];
    return [
      parts.heading(live.stale ? "State unknown" : summary(scenes), {
        text: live.stale ? `Last heard from at ${format.moment(live.status.time_s)}` : text,
        actions: scenes.length > MOST_CARDS && tally(scenes),
      }),
      h(
        ".columns",
        h(".perishable", scenesView(scenes)),
        parts.panel(
          "Latest events",
          h("a", { href: link`/events` }, "All events"),
          parts.loaded(latest, ({ events }) =>
            events.length
              ? h(".event-list.compact", events.map((event) => parts.eventRow(event)))
              : parts.empty("check", "No events yet", "Each will appear here with its picture."),
          ),
        ),
      ),
    ];
  };
}

/** The state of the worst scene. The server sends that scene first. */
export function summary(scenes) {
  if (!scenes.length) return "Nothing to watch";
  const look = parts.look(scenes[0]);
  const names = scenes.filter((scene) => parts.look(scene) === look).map(shownName);
  const subject = (all) => (all.length > 1 ? `${all.length} scenes are` : `${all[0]} is`);
  if (look === "event") return names.length > 1 ? `Events in ${names.length} scenes` : `Event in ${names[0]}`;
  if (look !== "watching") return `${subject(names)} ${look === "learning" ? "still learning" : look}`;
  const silent = scenes.filter(parts.quietWord);
  const words = new Set(silent.map(parts.quietWord));
  if (silent.length) return `Calm, but ${subject(silent.map(shownName))} ${words.size > 1 ? "not alerting" : [...words][0].toLowerCase()}`;
  return live.status.alarms.count ? "Calm again" : "All calm";
}

const isUp = (camera) => camera.scored || camera.cause === "learning";

function cameraCount({ cameras }) {
  const working = cameras.filter(isUp).length;
  return h("span.fact", { title: "Cameras working" }, icon("camera"), `${working} of ${cameras.length}`);
}

function newEvent({ name, event_active }) {
  const waits = live.status.alarms.events.some((event) => event.scene === name);
  return waits && !event_active && parts.badge("new", "bell", "New event");
}

function lastEvent({ last_event_s }) {
  return last_event_s != null && h("span.fact", icon("event"), `Last event ${format.ago(last_event_s)}`);
}

function tile(scene, picture) {
  const quiet = parts.quietWord(scene);
  return h(
    "a.card.tile",
    { key: scene.name, class: parts.look(scene), href: link`/scenes/${scene.name}`, title: parts.situation(scene) },
    h("header", h("h2", shownName(scene))),
    h(".card-pictures", picture),
    h(
      ".card-body",
      h(".line", parts.stateBadge(scene), scene.score != null && h("strong", format.score(scene.score))),
      h(
        "footer",
        cameraCount(scene),
        newEvent(scene),
        quiet && h("span.fact", icon("quiet"), quiet),
        scene.state === "learning" && h("span.fact", `${Math.floor(scene.learning.progress * 100)}% recorded`),
        scene.score != null && !quiet && !newEvent(scene) && parts.meter(scene.score),
      ),
    ),
  );
}
