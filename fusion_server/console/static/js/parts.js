// Small pieces that several pages show.

import { link } from "./api.js";
import { viewColour } from "./chart.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { icon } from "./icons.js";
import { cameraName, cameraNames, sceneName, shownName } from "./names.js";

export const CAMERA_STATES = {
  ok: "Working",
  starting: "Starting",
  no_edge: "No edge",
  behind: "Falling behind",
  unreachable: "Unreachable",
  login_refused: "Login refused",
  stalled: "Stalled",
  frozen: "Frozen",
  dark: "Dark or covered",
  turned_away: "Turned away",
  unknown: "Unknown fault",
};

export const CAUSES = {
  ...CAMERA_STATES,
  learning: "Still learning",
  overloaded: "Overloaded",
  broken_stream: "Broken stream",
  unsteady: "Unsteady picture",
  scorer_failed: "Detector failed",
  model_lost: "Model lost",
  server_down: "Server down",
};

export const coverage = (camera) => `${Math.round(camera.coverage * 100)}%`;

/** Up, and either scored in full or waiting for its first model. */
export const isWorking = (camera) => camera.state === "ok" && (!camera.cause || camera.cause === "learning");

export const badge = (kind, symbol, text) => h("span.badge", { class: kind }, icon(symbol), text);

/** An event outranks the state in which it happens. */
export const look = (scene) => (scene.event_active ? "event" : scene.state);

export const stateBadge = (scene) => badge(look(scene), look(scene), format.capital(look(scene)));

export function quietBadge({ snooze, mute, armed }) {
  if (snooze) {
    return badge("", "quiet", `Snoozed until ${format.moment(snooze.until_s, format.minute)}`);
  }
  if (mute) return badge("", "quiet", `Muted until ${format.moment(mute.end_s, format.minute)}`);
  return !armed && badge("", "unlock", "Not armed");
}

export const quietWord = ({ quiet }) => (quiet.snooze ? "Snoozed" : quiet.mute ? "Muted" : !quiet.armed && "Not armed");

export const QUIET_REASONS = { snoozed: "Snoozed", muted: "Muted", disarmed: "Not armed" };

/** One sentence on why a scene is in its state. */
export function situation(scene) {
  const loss = (camera) => {
    const cause = CAUSES[camera.state === "ok" ? camera.cause : camera.state].toLowerCase();
    return camera.scored ? `${coverage(camera)} of the last minute scored, ${cause}` : cause;
  };
  const losing = Map.groupBy(scene.cameras.filter((camera) => camera.cause || camera.state !== "ok"), loss);
  const lacks = [...losing].map(([why, cameras]) => `${format.listed(cameras.map(shownName))} (${why})`);
  if (scene.state === "blind") return `Nothing here is watched: ${lacks.join("; ")}.`;
  if (scene.event_active) return `${scene.headline}, since ${format.second(scene.last_event_s)}.`;
  if (scene.state === "learning") return "Outside closed hours, no event can be raised until it has learned what is normal.";
  if (scene.state === "degraded") return `Not watched in full: ${lacks.join("; ")}.`;
  return scene.score >= 1 ? "The score is over its threshold." : "Movement is normal.";
}

export function learningProgress({ progress, waiting_for, training }) {
  const percent = Math.floor(progress * 100);
  return h(
    ".progress",
    h("progress", { max: 100, value: percent, "aria-label": "Footage recorded" }),
    h("span", training ? "Training a model…" : waiting_for || `${percent}% of the footage is recorded.`),
  );
}

/** A score against its threshold, which is the tick at two thirds of the bar. */
export function meter(score, colour) {
  const share = score == null ? 0 : Math.min(Math.max(score / 1.5, 0.02), 1);
  const style = { "--share": share, ...(colour && { "--colour": colour }) };
  return h("span.meter", { class: score >= 1 && "over", style, "aria-hidden": true });
}

/** A peak of the score that raised no event. */
export const isMoment = (event) => event.quiet === "moment";

export function eventBadges(event) {
  const verdict = event.mark?.verdict;
  return [
    !event.closed && badge("event", "event", "Ongoing"),
    verdict === "real" && badge("real", "event", "Real"),
    verdict === "drill" && badge("", "calendar", "Drill"),
    verdict === "false" && badge("", "close", "False alarm"),
    !verdict && !event.acknowledged && !event.quiet && event.closed && badge("new", "bell", "New"),
    !verdict && event.acknowledged && badge("", "check", "Acknowledged"),
    event.found_late && badge("degraded", "undo", "Found late"),
    isMoment(event) && badge("", "history", "Under the threshold"),
    event.quiet && !isMoment(event) && badge("", "quiet", QUIET_REASONS[event.quiet]),
    event.kept && badge("", "keep", "Kept"),
  ];
}

/** Where in a view it happened: a box, and the paths that fitted worst. */
export function regions(causes, view) {
  const shapes = causes
    .filter((cause) => cause.view === view)
    .map(({ region: [x, y, right, bottom], paths }) => [
      h("rect", { x, y, width: right - x, height: bottom - y }),
      paths.map((points) => h("polyline", { points: points.join(" ") })),
    ]);
  return overlay("regions", shapes);
}

/** A drawing over a picture, in fractions of it. */
export function overlay(kind, shapes) {
  const props = { class: kind, viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": true };
  return h("svg.overlay", props, shapes);
}

export function thumbnail({ cover, causes }) {
  if (!cover) return h(".thumbnail.none", icon("camera"));
  return h(".thumbnail", h("img", { loading: "lazy", src: cover.url, alt: "" }), regions(causes, cover.view));
}

export function eventRow(event, { clock = format.moment, scene = true } = {}) {
  const length = format.duration(event.end_s - event.start_s);
  return h(
    "a.event-row",
    { key: event.id, href: link`/events/${event.id}` },
    thumbnail(event),
    h(
      ".what",
      h("strong", scene && [sceneName(event.scene), h("span.faint", " · ")], event.headline),
      h("span.soft", format.time(event.raised_s, clock(event.raised_s)), ` · ${length}`, h("span.seen-by", ` · ${format.listed(cameraNames(event.scene, event.views))}`)),
    ),
    h(".badges", eventBadges(event)),
    h(".peak", h("strong", format.score(event.peak)), h("span.faint", "peak")),
  );
}

export function heading(title, { back, badges, text, actions } = {}) {
  return h(
    "header.heading",
    h(
      "div",
      back && h("a.back", { href: back.href }, icon("back"), back.text),
      h(".title", h("h1", title), badges),
      text && h("p.soft", text),
    ),
    actions && h(".actions", actions),
  );
}

export function panel(title, extra, ...content) {
  return h("section.panel", h("header", h("h2", title), extra), content);
}

export function empty(symbol, title, text, action) {
  return h(".empty", icon(symbol), h("strong", title), text && h("p", text), action);
}

export const notice = (kind, symbol, ...content) => h(".notice", { class: kind }, icon(symbol), h("div", content));

export const loading = () => h(".loading", { role: "status", "aria-label": "Loading" }, h("i"), h("i"), h("i"));

/** A resource's view, or what stands in for it. Data that could not be renewed is marked. */
export function loaded({ data, error, refresh }, view) {
  if (error?.status === 404) {
    return empty("blind", "Not found", error.message, h("a.button", { href: link`/` }, "Go to the overview"));
  }
  if (data) {
    const old = error?.status > 401 && notice("degraded floating", "degraded", `This may be out of date. ${error.message}`);
    return [old, view(data)];
  }
  if (!error) return loading();
  return empty("degraded", "This could not be loaded", error.message, h("button", { onclick: refresh }, "Try again"));
}

export const field = (label, control, help) => h("label.field", h("span", label), control, help && h("small", help));

/** `choices` are pairs of a value and its text. */
export function select(props, choices, chosen) {
  const option = ([value, text]) => h("option", { key: value, value, selected: value === chosen }, text);
  return h("select", props, choices.map(option));
}

/** On a phone each row becomes a block, with the column names beside its cells. */
export function table(columns, rows) {
  const cell = (content, index) => h("td", { "data-label": columns[index] }, h("div", content));
  return h(
    "table",
    h("thead", h("tr", columns.map((name) => (name ? h("th", { scope: "col" }, name) : h("td"))))),
    h("tbody", rows.map(([key, ...cells]) => h("tr", { key }, cells.map(cell)))),
  );
}

export const facts = (rows) => h("dl.facts", rows.filter(Boolean).map(([name, value]) => h("div", { key: name }, h("dt", name), h("dd", value))));

export function legend(views, scene, ...more) {
  const key = (name) => h("span.key", { style: { "--colour": viewColour(views, name) } }, cameraName(scene, name));
  return h(".legend", h("span.key.whole", "whole scene"), views.length > 1 && views.map(key), more);
}
