// Which scenes alert people now, and the times for which mutes are planned.

import { link, path, post, put, remove } from "../api.js";
import { act, ask } from "../dialogs.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { icon } from "../icons.js";
import { live, now, refreshStatus } from "../live.js";
import { sceneName, shownName } from "../names.js";
import * as parts from "../parts.js";

const when = (time_s) => format.moment(time_s, format.minute);

/** Sentences on why a scene's events alert nobody, or why they do against its schedule. */
export function quietCauses({ snooze, armed, by_hand, mute, schedule_changes_s }) {
  const until = by_hand?.end_s ? `its schedule takes over at ${when(by_hand.end_s)}` : "someone arms it";
  return [
    snooze && `${snooze.who} snoozed this scene until ${when(snooze.until_s)}.`,
    mute && `${mute.who} muted ${mute.scene ? "this scene" : "all scenes"} until ${when(mute.end_s)}: “${mute.reason}”.`,
    by_hand && `${by_hand.who} ${by_hand.kind} this scene at ${when(by_hand.start_s)}, until ${until}.`,
    !by_hand && !armed && `Its schedule next arms this scene at ${when(schedule_changes_s)}.`,
  ].filter(Boolean);
}

/** The button that arms or disarms one scene. `done` runs after the change. */
export function armButton({ name, quiet }, done = refreshStatus) {
  const set = (armed) => put(path`/scenes/${name}/armed`, { armed }).then(done).then(refreshStatus);
  return quiet.armed
    ? h("button", { onclick: () => confirmDisarming(name, () => set(false)) }, icon("unlock"), "Disarm")
    : h("button", { onclick: () => act(() => set(true)) }, icon("lock"), "Arm");
}

function confirmDisarming(what, submit) {
  ask({
    title: `Disarm ${what}?`,
    body: h("p", "Events are still stored, but alert nobody until someone arms the scene or its schedule does. A blind scene still alerts."),
    action: "Disarm",
    danger: true,
    submit,
  });
}

export function armingPage(page) {
  page.title = "Arming";
  const mutes = page.resource("/mutes", { everyS: 5 });
  const setAll = (armed) => put("/armed", { armed }).then(refreshStatus);

  function plan() {
    const scenes = live.status.scenes.map(({ name }) => name).sort();
    const typed = (time_s) => new Date((time_s - new Date(time_s * 1000).getTimezoneOffset() * 60) * 1000).toISOString().slice(0, 16);
    const timeInput = (name, time_s) => h("input", { type: "datetime-local", name, required: true, value: typed(time_s) });
    const seconds = (text) => new Date(text) / 1000;
    ask({
      title: "Plan a mute",
      body: [
        parts.field("Scene", parts.select({ name: "scene" }, [["", "All scenes"], ...scenes.map((name) => [name, sceneName(name)])], "")),
        parts.field("From", timeInput("start", now())),
        parts.field("Until", timeInput("end", now() + 3600), `Times are in your zone, ${format.zone}.`),
        parts.field("Reason", h("input", { name: "reason", required: true, maxlength: 200, placeholder: "Fire drill" })),
      ],
      action: "Plan the mute",
      submit: ({ scene, start, end, reason }) =>
        post("/mutes", { scene: scene || null, start_s: seconds(start), end_s: seconds(end), reason }).then(mutes.refresh).then(refreshStatus),
    });
  }

  function muteRow(mute) {
    const begun = mute.start_s <= now();
    const end = () => act(() => remove(path`/mutes/${mute.id}`).then(mutes.refresh));
    return [
      mute.id,
      [h("strong", mute.reason), h("small", `Planned by ${mute.who}`)],
      sceneName(mute.scene) || "All scenes",
      begun ? parts.badge("", "quiet", "In force") : format.time(mute.start_s, when(mute.start_s)),
      format.time(mute.end_s, when(mute.end_s)),
      h("button", { onclick: end }, begun ? "End now" : "Call off"),
    ];
  }

  const sceneRow = (scene) => [
    scene.name,
    h("a", { href: link`/scenes/${scene.name}` }, h("strong", { style: { display: "block", "min-width": "6em" } }, shownName(scene))),
    [parts.quietBadge(scene.quiet) || parts.badge("", "bell", "Armed"), quietCauses(scene.quiet).map((text) => h("small", text))],
    h(".actions", armButton(scene), h("a.button", { href: link`/scenes/${scene.name}/schedule` }, icon("calendar"), "Schedule")),
  ];

  return () => {
    if (!live.status) return parts.loading();
    const scenes = live.status.scenes.toSorted((a, b) => a.name.localeCompare(b.name, undefined, { numeric: true }));
    return [
      parts.heading("Arming", {
        text: "Events of a scene that is disarmed or muted are stored, but alert nobody. A blind scene always alerts.",
        actions: [
          h("button", { onclick: () => act(() => setAll(true), "All scenes are armed.") }, icon("lock"), "Arm all"),
          h("button", { onclick: () => confirmDisarming("all scenes", () => setAll(false)) }, icon("unlock"), "Disarm all"),
        ],
      }),
      h(
        ".stack",
        parts.panel(
          "Planned mutes",
          h("button", { onclick: plan }, icon("plus"), "Plan a mute"),
          parts.loaded(mutes, (found) =>
            found.mutes.length
              ? parts.table(["Reason", "Scene", "From", "Until", ""], found.mutes.map(muteRow))
              : parts.empty("calendar", "No mute is planned", "Plan one for a drill, a concert or building work."),
          ),
        ),
        h(".perishable", parts.panel("Scenes", null, parts.table(["Scene", "Alerts", ""], scenes.map(sceneRow)))),
      ),
    ];
  };
}
