// One event: what happened, where and why, and operators' marks and notes.

import { apiUrl, link, path, post, put, remove } from "../api.js";
import { Chart } from "../chart.js";
import { act, ask, showToast } from "../dialogs.js";
import { h } from "../dom.js";
import { inAddress, queryOf } from "../filters.js";
import * as format from "../format.js";
import { icon } from "../icons.js";
import { isAdmin, live, refreshStatus } from "../live.js";
import { momentCards } from "../moments.js";
import { cameraName, sceneName } from "../names.js";
import * as parts from "../parts.js";
import { Player } from "../player.js";
import { sceneQuestions } from "../questions.js";
import { go } from "../router.js";

const MARGIN_S = 5;
const NO_EVIDENCE = {
  pending: "Fetching from the camera…",
  private: "No picture leaves this camera",
  expired: "Deleted by the retention settings",
  missing: "The camera gave nothing",
};

const lack = (file) => file?.state !== "ready" && (file?.note || NO_EVIDENCE[file?.state ?? "missing"]);

export function eventPage(page, id) {
  page.title = "Event";
  const address = path`/events/${id}`;
  let ticks = 0;
  page.everySecond(() => (ticks += stored.data?.settled === false));
  const when = () => `${live.status?.revision} ${ticks}`;
  const stored = page.resource(address, { when });
  const trace = page.resource(`${address}/trace`, { when: () => `${ticks} ${stored.data?.settled}` });
  const similar = page.resource(`${address}/similar`, { when: () => stored.data?.closed });
  const recorder = page.resource(`${address}/recorder`, { when: () => stored.data?.closed });
  const player = new Player(page);
  const chart = new Chart(page, { onSeek: (time_s) => player.seek(time_s) });
  let [enlarged, showRegion, questions] = [null, true, null];

  const change = (work, success) => act(() => work().then(stored.refresh), success);

  const erase = () =>
    ask({
      title: "Delete this event for good?",
      action: "Delete",
      danger: true,
      body: [
        h("p", "Its pictures, clips, scores, notes and recorded descriptors go, and so do its notices that still wait. New models are no longer tried on it."),
        h("p.soft", "Backups, downloads and notices that were sent keep their copies. The audit trail records who deleted it."),
      ],
      submit: async () => {
        await remove(address);
        go(link`/events`);
        showToast("The event is deleted.");
        refreshStatus();
      },
    });

  function viewOf(event, view, large) {
    const [picture, clip] = ["picture", "clip"].map((kind) => event.evidence.find((e) => e.view === view && e.kind === kind));
    const video = clip?.url && player.video(clip, event);
    const media = video && !video.error ? video : picture?.url && h("img", { src: picture.url, alt: `${view} during the event` });
    if (video && picture?.url && !video.poster) video.poster = picture.url;
    const why = video?.error ? "This browser cannot play the clip" : !video && lack(clip ?? picture);
    const during = !video || (player.time_s >= event.start_s - 0.2 && player.time_s <= event.end_s + 0.2);
    return h(
      "button.shot",
      { key: view, class: large && "large", "aria-label": `Enlarge ${view}`, "aria-pressed": large, onclick: () => (enlarged = view) },
      h(
        ".picture",
        { class: [!media && "bare", !during && "outside"].filter(Boolean).join(" ") },
        media,
        !media && h(".cover", icon("camera"), h("span", why)),
        showRegion && parts.regions(event.causes, view),
        h("span.tag", { class: event.views.includes(view) && "drove" }, event.views.includes(view) && icon("event"), cameraName(event.scene, view)),
        media && why && h("span.tag.low", clip?.state === "pending" ? "Still picture. The clip is coming…" : why),
      ),
    );
  }

  /** The slider spans the same time as the chart below it, so its knob stands over the cursor. */
  function timeline(event, views) {
    const [from_s, to_s] = [event.start_s - MARGIN_S, event.end_s + MARGIN_S];
    const offset_s = player.time_s - event.start_s;
    const disabled = !player.range;
    const playing = player.playing && !disabled;
    const position = disabled ? "No clip" : `${offset_s < 0 ? "−" : "+"}${Math.abs(offset_s).toFixed(1)} s`;
    const slider = {
      ...{ type: "range", min: 0, max: (to_s - from_s).toFixed(1), step: 0.1, disabled },
      value: disabled ? 0 : (player.time_s - from_s).toFixed(1),
      "aria-label": "Position in the clips",
      oninput: (input) => player.seek(from_s + Number(input.target.value)),
    };
    const spans = [[event.start_s, event.end_s]];
    return h(
      ".timeline",
      h(
        ".controls",
        h("button.round", { disabled, "aria-label": playing ? "Pause" : "Play", onclick: () => (player.playing = !player.playing) }, icon(playing ? "pause" : "play")),
        h("span.number.soft", { title: "From the event's start" }, position),
        h("button.plain", { disabled, "aria-pressed": player.speed < 1, onclick: () => (player.speed = player.speed < 1 ? 1 : 0.25) }, "Slow motion"),
        h("button.plain", { "aria-pressed": showRegion, onclick: () => (showRegion = !showRegion) }, "Region"),
      ),
      h("input", slider),
      chart.show({ trace: trace.data, from_s, to_s, spans, views, cursor_s: player.range && player.time_s }),
      parts.legend(views, event.scene),
    );
  }

  function verdict({ mark, scene }) {
    const choose = (verdict) => change(() => put(`${address}/mark`, { verdict }));
    const option = (verdict, symbol, text) =>
      h("button", { class: verdict, "aria-pressed": mark?.verdict === verdict, onclick: () => choose(verdict) }, icon(symbol), text);
    const effect = {
      false: "The next training learns it as normal.",
      drill: "It was rightly raised, so it is never learned and does not count as a false alarm.",
      real: "It is kept out of training, and new models are tried on it.",
    };
    return parts.panel(
      "Was it real?",
      mark && h("button.plain", { onclick: () => change(() => remove(`${address}/mark`)) }, icon("undo"), "Undo"),
      h(
        ".padded.stack",
        h(".verdicts", option("real", "event", "Real"), option("drill", "calendar", "Drill"), option("false", "close", "False alarm")),
        h("p.soft", mark ? [`Marked ${mark.verdict} by ${mark.who}, `, format.time(mark.time_s), `. ${effect[mark.verdict]}`] : "Your answer teaches the next model."),
        mark?.verdict === "false" && isAdmin && h("a", { href: link`/models/${scene}` }, "Retrain this scene"),
      ),
    );
  }

  function why(event) {
    const models = Object.entries(event.model_versions).map(([detector, version]) => `${detector} model ${version}`);
    const by = (stamp) => stamp && [`${stamp.who}, `, format.time(stamp.time_s)];
    return parts.panel(
      parts.isMoment(event) ? "What stood out" : "Why it was raised",
      null,
      h(
        ".padded.stack",
        h("p", explanation(event)),
        event.interrupted && h("p.soft", "The server stopped during this event, so it may have lasted longer."),
        event.found_late && h("p.soft", "It happened while the scene was not watched, and was found late in what the edges had kept."),
        parts.isMoment(event) && h("p.soft", "The score stayed under the threshold, so no event was raised and no clip was saved."),
        event.quiet && !parts.isMoment(event) && h("p.soft", `Nobody was alerted: the scene was ${parts.QUIET_REASONS[event.quiet].toLowerCase()}.`),
        parts.facts([
          ["Began", format.time(event.start_s)],
          !event.found_late && !parts.isMoment(event) && ["Raised", `${format.duration(event.raised_s - event.start_s)} later`],
          !parts.isMoment(event) && ["Lasted", [format.duration(event.end_s - event.start_s), !event.closed && " so far"]],
          ["Peak score", format.score(event.peak)],
          models.length && ["Scored by", h("a", { href: link`/models/${event.scene}` }, format.listed(models))],
          event.acknowledged && ["Acknowledged", by(event.acknowledged)],
          event.kept && ["Kept", by(event.kept)],
          ...Object.entries(recorder.data ?? {}).map(([camera, href]) =>
            [`Recording of ${cameraName(event.scene, camera)}`, h("a", { href, target: "_blank", rel: "noreferrer", "data-reload": true }, "Open in your recorder")]),
        ]),
      ),
    );
  }

  function notes(event) {
    const onsubmit = async (submitted) => {
      submitted.preventDefault();
      const form = submitted.target;
      if (await change(() => post(`${address}/notes`, { text: form.elements.text.value }))) form.reset();
    };
    return parts.panel(
      "Notes",
      null,
      h(
        ".padded.stack",
        event.notes.length > 0 && h("ul.notes", event.notes.map((note) => h("li", h("p", note.text), h("small", `${note.who}, `, format.time(note.time_s))))),
        h("form.inline", { onsubmit }, h("input", { name: "text", required: true, autocomplete: "off", placeholder: "What was it?", "aria-label": "A note" }), h("button", "Add")),
      ),
    );
  }

  function view(event) {
    page.title = `${sceneName(event.scene)}: ${event.headline}`;
    const views = [...new Set([...event.evidence.map((each) => each.view), ...event.views])].sort();
    const large = enlarged ?? event.cover?.view ?? event.views[0] ?? views[0];
    const around = queryOf({ scene: event.scene, from: inAddress(event.start_s - 600), to: inAddress(event.end_s + 600) });
    questions ??= sceneQuestions(page, event.scene, { shown: ({ events }) => events.includes(id), onAnswer: stored.refresh });
    const keep = () => change(() => (event.kept ? remove : put)(`${address}/keep`));
    return [
      parts.heading([h("a", { href: link`/scenes/${event.scene}` }, sceneName(event.scene)), ": ", event.headline], {
        back: { href: link`/events`, text: "Events" },
        badges: parts.eventBadges(event),
        text: [format.time(event.raised_s, `${format.day(event.raised_s)}, ${format.zoned(event.raised_s)}`), ` · ${format.ago(event.raised_s)}`],
        actions: [
          h("a.button", { href: link`/scenes/${event.scene}` }, icon("camera"), "See it live"),
          h("a.button", { href: `${link`/history`}?${around}` }, icon("history"), "Around it"),
          h("button", { "aria-pressed": Boolean(event.kept), title: "A kept event is never deleted", onclick: keep }, icon("keep"), "Keep"),
          h("a.button", { href: apiUrl(`${address}/download`), download: true }, icon("download"), "Download"),
          isAdmin && h("button", { onclick: erase }, icon("trash"), "Delete"),
        ],
      }),
      h(
        ".columns",
        h(
          ".panel.player",
          h(".shots", { class: views.length < 3 ? "few" : views.length > 3 && "many" }, views.map((each) => viewOf(event, each, each === large))),
          timeline(event, views),
        ),
        h(".stack", verdict(event), why(event), notes(event)),
      ),
      questions(),
      parts.panel(
        "Others like this",
        event.causes.length > 0 && h("a", { href: `${link`/events`}?${queryOf({ scene: event.scene, camera: event.causes[0].view, reason: event.causes[0].reason })}` }, "All with this camera and reason"),
        parts.loaded(similar, ({ events }) => (events.length ? momentCards(events, { scene: false }) : parts.empty("history", "Nothing like it is on record"))),
      ),
    ];
  }

  return () => parts.loaded(stored, view);
}

/** The server's sentences name cameras only from "picture from" on. */
function explanation({ explanation, scene, views }) {
  const named = (word) => (views.includes(word) ? cameraName(scene, word) : word);
  return explanation.replace(/(?<=picture from ).*/, (rest) => rest.replace(/[\w.-]*[\w-]/g, named));
}
