// One scene now: its pictures, its score over time, and its cameras' health.

import { link, path, post, put, remove } from "../api.js";
import { Chart, viewColour } from "../chart.js";
import { act, ask } from "../dialogs.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { icon } from "../icons.js";
import { isAdmin, live, now, refreshStatus } from "../live.js";
import { sceneName, shownName } from "../names.js";
import * as parts from "../parts.js";
import { arrows, LivePicture } from "../picture.js";
import { sceneQuestions } from "../questions.js";
import { followScores } from "../scores.js";
import { armButton, quietCauses } from "./arming.js";

const SPANS = [[120, "2 min"], [600, "10 min"], [1800, "30 min"]];
const SNOOZES = [[900, "15 minutes"], [3600, "1 hour"], [4 * 3600, "4 hours"], [12 * 3600, "12 hours"]];

export function scenePage(page, name) {
  page.title = name;
  const address = path`/scenes/${name}`;
  const detail = page.resource(address, { everyS: 1 });
  const events = page.resource(path`/events?scene=${name}&raised=true&limit=20`, { when: () => live.status?.revision });
  const questions = sceneQuestions(page, name);
  const chart = new Chart(page);
  const pictures = new Map();
  let span_s = SPANS[0][0];
  const scores = followScores(page, name, () => span_s);

  function cameraView(camera, views) {
    if (!pictures.has(camera.name)) pictures.set(camera.name, new LivePicture(page, name, camera.name));
    const down = camera.state !== "ok";
    const trouble = down ? parts.CAMERA_STATES[camera.state] : !camera.pictures && "No picture leaves this camera";
    const masks = parts.overlay("masks", camera.masks.map((corners) => h("polygon", { points: corners.join(" ") })));
    return h(
      "figure.view",
      { key: camera.name, class: down ? "down" : camera.score >= 1 && "over" },
      pictures.get(camera.name).view(trouble, !trouble && masks),
      h(
        "figcaption",
        h("strong", shownName(camera)),
        down || (!camera.scored && !parts.isWorking(camera)) ? h("span.soft", camera.advice)
          : camera.learning ? parts.badge("learning", "learning", "Learning")
          : [parts.meter(camera.score, viewColour(views, camera.name)), h("span.number", format.score(camera.score))],
      ),
    );
  }

  function scorePanel(scene, views) {
    const choose = ([seconds, text]) =>
      h("button", { "aria-pressed": seconds === span_s, onclick: () => ((span_s = seconds), scores.refresh()) }, text);
    const spans = (events.data?.events ?? []).map((event) => [event.start_s, event.closed ? event.end_s : now()]);
    const detectors = Object.entries(scene.scores);
    return parts.panel(
      ["Score ", h("span.score", { class: scene.score >= 1 && "over" }, format.score(scene.score))],
      h(".segments", { role: "group", "aria-label": "Time shown" }, SPANS.map(choose)),
      h(
        ".padded",
        chart.show({ trace: scores.trace, from_s: now() - span_s, to_s: now(), spans, views }),
        parts.legend(views, name, detectors.length > 1 && detectors.map(([kind, score]) => h("span", `${kind} ${format.score(score)}`))),
      ),
    );
  }

  function cameraRow(camera) {
    const lost = camera.dropped + camera.damaged_frames + camera.skipped_frames;
    const losses = `${camera.dropped} dropped by the server, ${camera.damaged_frames} damaged, ${camera.skipped_frames} skipped by the edge`;
    const up = camera.state === "ok";
    return [
      camera.name,
      [h("strong", shownName(camera)), camera.playing && h("small", `Replaying ${camera.playing}`)],
      parts.isWorking(camera)
        ? parts.badge("watching", "check", parts.CAMERA_STATES.ok)
        : parts.badge("degraded", "degraded", parts.CAUSES[up ? camera.cause : camera.state]),
      h("span", { title: "The share of the last minute that was scored" }, parts.coverage(camera)),
      up ? `${camera.rate_hz.toFixed(1)} a second` : "–",
      h("span", { title: losses }, lost.toLocaleString()),
      isAdmin && h(
        ".actions",
        h("a.button", { href: link`/scenes/${name}/masks/${camera.name}` }, icon("mask"), "Masks", camera.masks.length > 0 && ` (${camera.masks.length})`),
        h("a.button", { href: link`/scenes/${name}/privacy/${camera.name}` }, icon("lock"), "Privacy", camera.privacy_masks.length > 0 && ` (${camera.privacy_masks.length})`),
        h("button", { onclick: () => confirmAim(camera) }, "New aim"),
      ),
    ];
  }

  function confirmAim(camera) {
    ask({
      title: `Confirm the new aim of ${shownName(camera)}?`,
      body: h("p", "Do this after the camera was turned, zoomed or replaced. Its view learns anew, and raises no events until it has."),
      action: "Confirm and relearn",
      submit: () => post(path`/scenes/${name}/cameras/${camera.name}/aim`).then(detail.refresh),
    });
  }

  function snooze() {
    const choice = ([seconds, text]) =>
      h("label.choice", h("input", { type: "radio", name: "seconds", value: seconds, checked: seconds === 3600 }), text);
    ask({
      title: `Snooze ${sceneName(name)}`,
      body: [
        h("p", "Its events are still stored, but alert nobody. If it goes blind, that still alerts."),
        h(".choices", { role: "radiogroup", "aria-label": "For how long" }, SNOOZES.map(choice)),
      ],
      action: "Snooze",
      submit: ({ seconds }) => put(`${address}/snooze`, { seconds: Number(seconds) }).then(detail.refresh).then(refreshStatus),
    });
  }

  function view(scene) {
    page.title = shownName(scene);
    const views = scene.cameras.map((camera) => camera.name);
    const single = views.length === 1;
    const wake = () => act(() => remove(`${address}/snooze`).then(detail.refresh));
    return [
      parts.heading(shownName(scene), {
        back: { href: link`/`, text: "Overview" },
        badges: live.stale ? parts.badge("", "lost", "Unknown") : [parts.stateBadge(scene), parts.quietBadge(scene.quiet)],
        actions: [
          scene.quiet.snooze
            ? h("button", { onclick: wake }, icon("bell"), "End snooze")
            : h("button", { onclick: snooze }, icon("quiet"), "Snooze"),
          armButton(scene, detail.refresh),
          h("button", { "aria-pressed": arrows.shown, title: "Draw the movement on the pictures", onclick: () => arrows.toggle() }, "Arrows"),
          h("a.button", { href: link`/history?scene=${name}` }, icon("history"), "History"),
          h("a.button", { href: link`/scenes/${name}/schedule` }, icon("calendar"), "Schedule"),
          h("a.button", { href: link`/scenes/${name}/hours` }, icon("moon"), "Hours"),
          h("a.button", { href: link`/scenes/${name}/sensitivity` }, icon("settings"), "Sensitivity"),
          h("a.button", { href: link`/models/${name}` }, icon("models"), "Models"),
        ],
      }),
      h(
        ".stack.perishable",
        h(".notices", notices(scene)),
        h(".views", { class: single && "single" }, scene.cameras.map((camera) => cameraView(camera, views)), single && scorePanel(scene, views)),
      ),
      h(
        ".columns",
        h(
          ".stack.perishable",
          !single && scorePanel(scene, views),
          parts.panel(
            "Cameras",
            h("a", { href: link`/gaps?scene=${name}` }, "Gaps of this scene"),
            parts.table(["Camera", "State", "Coverage", "Frames", "Frames lost", ""], scene.cameras.map(cameraRow)),
          ),
        ),
        parts.panel(
          "Events",
          h("a", { href: link`/events?scene=${name}` }, "All of this scene"),
          parts.loaded(events, (found) =>
            found.events.length
              ? h(".event-list.compact", found.events.slice(0, 7).map((event) => parts.eventRow(event, { scene: false })))
              : parts.empty("check", "No events here yet"),
          ),
        ),
      ),
      questions(),
    ];
  }

  return () => parts.loaded(detail, view);
}

function notices(scene) {
  const { learning, quiet, state } = scene;
  const relearning = state !== "learning" && !scene.fault && scene.cameras.some((camera) => camera.learning);
  const causes = quietCauses(quiet);
  const silent = quiet.snooze || quiet.mute || !quiet.armed;
  const situation = parts.notice(parts.look(scene), parts.look(scene), parts.situation(scene));
  const calm = parts.look(scene) === "watching";
  return [
    state === "blind" && parts.notice("blind", "blind", h("strong", "This scene is blind. "), parts.situation(scene)),
    !calm && state !== "blind" && state !== "learning" && situation,
    causes.length > 0 && parts.notice("", silent ? "quiet" : "lock", causes.join(" "), silent && " Its events are stored, but alert nobody."),
    (state === "learning" || relearning) && parts.notice(
      "learning",
      "learning",
      h("p", relearning ? "A new or changed view is being learned." : [h("strong", "Learning, not yet watching. "), parts.situation(scene)]),
      parts.learningProgress(learning),
    ),
    ...scene.cameras.flatMap((camera) =>
      Object.entries(camera.missing_detectors).map(([detector, why]) =>
        parts.notice("learning", "learning", `The ${detector} detector does not score ${shownName(camera)}. ${why}`))),
    ...scene.cameras.map((camera) => camera.limit && parts.notice("", "lock", `${shownName(camera)}: ${camera.limit}`)),
    learning.budget_overspent && parts.notice(
      "degraded",
      "degraded",
      "This scene raises far more events than its budget. Mark the false ones and retrain, or mask what causes them.",
    ),
    calm && situation,
  ];
}
