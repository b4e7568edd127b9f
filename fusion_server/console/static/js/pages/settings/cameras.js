// Adding, renaming and removing cameras and scenes.

import { link, path, remove, request } from "../../api.js";
import { ask, showToast } from "../../dialogs.js";
import { h, redraw } from "../../dom.js";
import * as format from "../../format.js";
import { icon } from "../../icons.js";
import { live, refreshStatus } from "../../live.js";
import { byShownName, shownName } from "../../names.js";
import * as parts from "../../parts.js";

const PLAIN = "[A-Za-z0-9][A-Za-z0-9_.\\-]{0,62}";
const send = (method, place, body) => request(method, place, { body, timeoutS: 100 });

function done(text, { next_step }) {
  showToast(`${text} ${next_step}`, Boolean(next_step));
  refreshStatus();
}

export function camerasTab(page) {
  let form = null;
  const close = () => (form = (form.discard(), null));
  page.signal.addEventListener("abort", () => form?.discard());

  function actions(each, address, noun, consequence) {
    const button = (text, onclick) => h("button", { onclick, "aria-label": `${text} ${noun} ${shownName(each)}` }, text);
    const confirmRemoval = () =>
      ask({
        title: `Remove ${shownName(each)}?`,
        body: h("p", `${consequence} Events and models are kept.`),
        action: "Remove",
        danger: true,
        submit: async () => done(`Removed ${shownName(each)}.`, await remove(address)),
      });
    return h(".actions", button("Rename", () => askNames(each, address)), button("Remove", confirmRemoval));
  }

  function sceneView(scene) {
    const named = (each, ...more) => h("div", h("strong", shownName(each)), each.display_name && h("small", each.name), more);
    const cameraRow = (camera) =>
      h(
        ".camera-row",
        { key: camera.name },
        icon("camera"),
        named(camera, h("small", { class: camera.state !== "ok" && "warning" }, parts.CAMERA_STATES[camera.state])),
        actions(
          camera,
          path`/scenes/${scene.name}/cameras/${camera.name}`,
          "camera",
          `It is no longer watched, and its key is revoked.${scene.cameras.length > 1 ? "" : " The scene goes with its last camera."}`,
        ),
      );
    const whole = `The scene and its ${format.counted(scene.cameras.length, "camera")} are no longer watched.`;
    return h(
      ".scene-rows",
      { key: scene.name },
      h(".camera-row", h("a", { href: link`/scenes/${scene.name}` }, named(scene)), actions(scene, path`/scenes/${scene.name}`, "scene", whole)),
      scene.cameras.map(cameraRow),
    );
  }

  return () => [
    form && parts.panel("Add a camera", null, form.view()),
    parts.panel(
      "Scenes and cameras",
      !form && h("button.primary", { onclick: () => (form = newCameraForm(close)) }, icon("plus"), "Add a camera"),
      live.status ? h(".perishable", live.status.scenes.toSorted(byShownName).map(sceneView)) : parts.loading(),
    ),
  ];
}

function askNames(each, address) {
  ask({
    title: `Rename ${shownName(each)}`,
    action: "Save",
    body: [
      parts.field("Display name", h("input", { name: "display_name", value: each.display_name, maxlength: 60, autocomplete: "off" }), "What the console, notices and Home Assistant show. It acts at once."),
      parts.field(
        "Name",
        h("input", { name: "name", value: each.name, required: true, pattern: PLAIN, autocomplete: "off" }),
        "For addresses, metrics and MQTT topics: letters, digits and _ . - only. Changing it restarts the server for some seconds. Models and events are kept.",
      ),
    ],
    submit: async (values) => {
      const changed = Object.fromEntries(Object.entries(values).filter(([key, value]) => value !== each[key]));
      done(changed.name ? "Renamed. The server is restarting." : "Saved.", await send("PUT", `${address}/name`, changed));
    },
  });
}

/** A name and a display name for what was typed. "Main Hall" becomes main-hall. */
function namesOf(typed, fallback, taken) {
  const text = typed.trim();
  if (new RegExp(`^${PLAIN}$`).test(text)) return [text, ""];
  const stem = text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().match(/[a-z0-9]+/g)?.join("-").slice(0, 56) ?? fallback;
  let name = stem;
  for (let number = 2; taken.some((each) => each.name === name); number++) name = `${stem}-${number}`;
  return [name, text];
}

function newCameraForm(close) {
  const typed = { source: "", password: "", scene: "", camera: "" };
  let [busy, problem, streams, probe] = ["", "", [], null];
  const login = () => ({ source: typed.source, password: typed.password });
  const discard = () => {
    URL.revokeObjectURL(probe?.url);
    probe = null;
  };

  async function work(what, action) {
    if (busy) return;
    [busy, problem] = [what, ""];
    await action().catch((error) => (problem = error.message));
    busy = "";
    redraw();
  }

  async function tryStream() {
    discard();
    const tried = login();
    const found = await send("POST", "/cameras/probe", tried);
    const bytes = Uint8Array.from(atob(found.picture), (each) => each.charCodeAt(0));
    probe = { ...found, tried, url: found.picture && URL.createObjectURL(new Blob([bytes], { type: "image/jpeg" })) };
  }

  const use = (stream) => ((typed.source = stream.source), tryStream());

  async function look() {
    if (/^(rtsps?:\/\/|https?:\/\/[^/]*\/.)/i.test(typed.source.trim())) return tryStream();
    ({ streams } = await send("POST", "/cameras/streams", login()));
    await use(streams.find((stream) => stream.chosen));
  }

  async function add() {
    const { scenes } = live.status;
    const known = scenes.find((each) => [each.name, each.display_name].some((name) => name.toLowerCase() === typed.scene.trim().toLowerCase()));
    const [scene, scene_display_name] = known ? [known.name, ""] : namesOf(typed.scene, "scene", scenes);
    const [camera, display_name] = namesOf(typed.camera, "camera", known?.cameras ?? []);
    done(`Added ${typed.camera}.`, await send("POST", "/cameras", { ...login(), scene, camera, display_name, scene_display_name }));
    // A recorder has more channels to add.
    if (streams.some((stream) => stream.channel > 1)) [typed.camera] = ["", discard()];
    else close();
  }

  const input = (name, props) =>
    h("input", { name, value: typed[name], autocomplete: "off", autocapitalize: "off", spellcheck: "false", oninput: (event) => (typed[name] = event.target.value), ...props });
  const submitting = (what, action) => (event) => (event.preventDefault(), work(what, action));
  const streamRow = (stream) => [
    `${stream.channel} ${stream.profile} ${stream.source}`,
    `Channel ${stream.channel}: ${stream.profile}`,
    [`${stream.codec} ${stream.width}×${stream.height}`, stream.chosen && h("small", "Recommended")],
    h("button", { type: "button", "aria-pressed": stream.source === typed.source, onclick: () => work("try", () => use(stream)) }, "Try"),
  ];

  function view() {
    const works = probe && probe.tried.source === typed.source && probe.tried.password === typed.password;
    return h(
      ".padded.new-camera",
      h(
        ".stack",
        h(
          "form.stack",
          { onsubmit: submitting("try", look) },
          parts.field("Address", input("source", { required: true, placeholder: "admin@192.0.2.10" }), "USER@HOST or USER@HOST:PORT asks the camera or recorder by ONVIF. Or give a stream, as in rtsp://admin@192.0.2.10/stream2."),
          parts.field("Password", input("password", { type: "password", autocomplete: "new-password" })),
          h(".actions", h("button", { class: !works && "primary", "aria-busy": busy === "try" }, busy === "try" ? "Trying…" : "Try it")),
        ),
        streams.length > 0 && parts.table(["Stream", "Picture", ""], streams.map(streamRow)),
        problem && h("p.problem", { role: "alert" }, problem),
      ),
      h(
        "form.stack",
        { onsubmit: submitting("add", add) },
        works && probe.url && h("img", { src: probe.url, alt: "What the camera sees" }),
        works && h("p.soft", probe.findings.filter(([name]) => name !== "note").map(([name, value]) => `${format.capital(name)}: ${value}.`).join(" ")),
        works && probe.findings.filter(([name]) => name === "note").map(([, text]) => h("p.warning", text)),
        parts.field("Scene", input("scene", { required: true, maxlength: 60, list: "scenes", placeholder: "Main Hall" }), "Cameras that watch one place share a scene. A new name makes a new scene."),
        h("datalist", { id: "scenes" }, live.status?.scenes.toSorted(byShownName).map((scene) => h("option", { value: shownName(scene) }))),
        parts.field("Camera", input("camera", { required: true, maxlength: 60, placeholder: "North Door" })),
        h(
          ".actions",
          h("button", { class: works && "primary", "aria-busy": busy === "add" }, works ? "Add" : "Add untried"),
          h("button", { type: "button", onclick: close }, "Close"),
        ),
      ),
    );
  }
  return { view, discard };
}
