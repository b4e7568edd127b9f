// A scene's models: what each learned from, retraining, and trying one before it goes live.

import { link, path, post } from "../api.js";
import { act } from "../dialogs.js";
import { drawNow, h } from "../dom.js";
import * as format from "../format.js";
import { icon } from "../icons.js";
import { isAdmin, live } from "../live.js";
import { cameraNames, sceneName } from "../names.js";
import * as parts from "../parts.js";
import { sceneQuestions } from "../questions.js";
import { go } from "../router.js";

const STATES = {
  live: ["watching", "watching", "Live"],
  candidate: ["learning", "models", "Candidate"],
  retired: ["", "undo", "Retired"],
  damaged: ["degraded", "degraded", "Damaged"],
};

const sceneNames = () => (live.status?.scenes ?? []).map((scene) => scene.name).sort();

export function modelsPage(page, name) {
  page.title = "Models";
  let view = name && modelsOf(page, name);
  return () => {
    if (!view && sceneNames().length) view = modelsOf(page, sceneNames()[0]);
    if (view) return view();
    return live.status ? [parts.heading("Models"), parts.empty("models", "No scenes yet")] : parts.loading();
  };
}

function modelsOf(page, name) {
  page.title = `Models of ${name}`;
  const address = path`/scenes/${name}`;
  const shelf = page.resource(`${address}/models`, { everyS: 2 });
  const questions = sceneQuestions(page, name, { onAnswer: shelf.refresh });
  let trial = null;

  const goesBack = ({ state, version, detector }) =>
    state === "retired" &&
    shelf.data.versions.some((each) => each.state === "live" && each.detector === detector && each.version > version);

  function tryOut({ version }) {
    trial = { version, preview: page.resource(`${address}/models/${version}/preview`) };
    drawNow();
    document.querySelector(".trial").focus();
  }

  function trialView(model) {
    const verb = goesBack(model) ? `Roll back to version ${model.version}` : `Make version ${model.version} live`;
    const makeLive = async () => {
      const work = () => post(`${address}/models/${model.version}/activation`).then(shelf.refresh);
      if (await act(work, `Version ${model.version} is live.`)) trial = null;
      drawNow();
    };
    const { data, error } = trial.preview;
    const loses = data?.rows.some((row) => row.lost) || (model.state === "candidate" && model.missed_s.length > 0);
    return h(
      ".trial",
      { tabindex: -1 },
      h("h3", `What version ${model.version} would have done with the marked events`),
      parts.loaded(trial.preview, previewView),
      h(
        ".actions",
        isAdmin && h("button", { class: loses ? "danger" : "primary", disabled: !data && !error, onclick: makeLive }, verb, loses && " anyway"),
        h("button", { onclick: () => (trial = null) }, "Close"),
      ),
    );
  }

  function versionView(model) {
    const { summary } = model;
    const by = (who) => who && ` by ${who}`;
    const open = trial?.version === model.version && model.state !== "live";
    const usable = model.state === "candidate" || model.state === "retired";
    const label = !isAdmin ? "Compare" : goesBack(model) ? "Roll back…" : "Review…";
    const notes = [...model.notes, ...summary.notes];
    return h(
      "article.panel.version",
      { key: model.version, class: model.state, "aria-label": `Version ${model.version}` },
      h(
        "header",
        h(
          "div",
          h(".title", h("h2", `Version ${model.version}`), parts.badge(...STATES[model.state]), model.held && parts.badge("", "lock", "Held"), h("span.faint", `${model.detector} detector`)),
          h("p.soft", `${model.description}${by(model.created_by)} · `, format.time(model.created_s, format.moment(model.created_s, format.minute))),
        ),
        usable && !open && h("button", { class: model.state === "candidate" && "primary", disabled: Boolean(model.obstacle), onclick: () => tryOut(model) }, label),
      ),
      h(
        ".padded.stack",
        model.obstacle && h("p.warning", model.obstacle),
        model.missed_s.length > 0 && h("p.warning", `It misses ${format.counted(model.missed_s.length, "event")} that the model before it found.`),
        model.silenced_s.length > 0 && h("p.soft", `It no longer raises on ${format.counted(model.silenced_s.length, "earlier event")}, which it takes for ordinary life.`),
        model.state !== "damaged" && parts.facts([
          ["Learned from", `${format.duration(summary.seconds)} of footage`],
          ["With movement", format.duration(summary.moving_seconds)],
          ["Views", format.listed(cameraNames(name, model.views))],
          model.footage_span_s && ["Recorded", model.footage_span_s.map((time_s) => format.moment(time_s, format.minute)).join(" to ")],
          model.live_s && ["Went live", [format.moment(model.live_s, format.minute), by(model.live_by)]],
        ]),
        notes.length > 0 && h("details", h("summary", "How it was trained"), h("ul", notes.map((note) => h("li", note)))),
      ),
      open && trialView(model),
    );
  }

  function view({ training, versions, marked_false, marked_real }) {
    const busy = training.state === "running" || training.state === "waiting";
    const retrain = () => busy || act(() => post(`${address}/training`).then(shelf.refresh));
    const names = sceneNames();
    const chooser = { "aria-label": "Scene", onchange: (event) => go(link`/models/${event.target.value}`) };
    const marks = (verdict, count) => h("a", { href: link`/events?scene=${name}&show=${verdict}` }, format.counted(count, "event"));
    return [
      parts.heading(["Models of ", h("a", { href: link`/scenes/${name}` }, sceneName(name))], {
        text: "A model is what this scene has learned of normal movement.",
        actions: names.length > 1 && parts.select(chooser, names.map((each) => [each, sceneName(each)]), name),
      }),
      questions(),
      h(
        ".columns.side-first",
        versions.length
          ? h(".stack", versions.map(versionView))
          : h(".panel", parts.empty("learning", "No model yet", "The first one is trained by itself, once enough footage is recorded.")),
        parts.panel(
          "Training",
          busy && parts.badge("learning", "learning", format.capital(training.state)),
          h(
            ".padded.stack",
            h("p", { role: "status", class: training.state === "failed" && "problem" }, training.message),
            busy && h("progress", { "aria-label": "Training" }),
            parts.facts([
              ["Footage on record", format.duration(training.recorded_s)],
              ["False, learned as normal", marks("false", marked_false)],
              ["Real, kept out", marks("real", marked_real)],
            ]),
            isAdmin && h("button.primary", { "aria-disabled": busy, onclick: retrain }, icon("retrain"), "Retrain now"),
            h("small", isAdmin ? "This makes a candidate. It goes live only when you have reviewed it." : "Administrators can retrain and roll back."),
          ),
        ),
      ),
    ];
  }

  return () => parts.loaded(shelf, view);
}

function previewView({ rows, version }) {
  if (!rows.length) return h("p.soft", "No event of this scene is marked, so there is nothing to try it on.");
  const tried = rows.filter((row) => row.candidate);
  const tally = (mark, raises, text) => {
    const marked = tried.filter((row) => row.mark === mark);
    const right = marked.filter((row) => row.candidate.raises === raises).length;
    return marked.length > 0 && h("div", h("strong", `${right} of ${marked.length}`), h("span.soft", text));
  };
  const outcome = (verdict, mark) => {
    if (!verdict) return h("span.faint", "Cannot be replayed");
    const right = verdict.raises === (mark !== "false");
    const text = `${verdict.raises ? "Raises" : "Stays quiet"} · ${format.score(verdict.peak)}`;
    return parts.badge(right ? "watching" : "degraded", right ? "check" : "degraded", text);
  };
  const lost = rows.filter((row) => row.lost).length;
  const cells = (row) => [
    row.event_id,
    h("a", { href: link`/events/${row.event_id}` }, format.moment(row.start_s)),
    { real: "Real", drill: "Drill", false: "False alarm" }[row.mark],
    outcome(row.live, row.mark),
    outcome(row.candidate, row.mark),
  ];
  return [
    lost > 0 && parts.notice("event", "degraded", `It would miss ${format.counted(lost, "real event")} that the live model finds.`),
    h(".figures", tally("false", false, "false alarms silenced"), tally("real", true, "real events raised")),
    !tried.some((row) => row.mark === "real") && h("p.warning", "It was tried on no real event, so this does not show what it would miss."),
    parts.table(["Event", "Marked", "Live model", `Version ${version}`], rows.map(cells)),
  ];
}
