// The frame around every page: navigation, the clock, sound, theme and the alarms.

import { alarmBars, soundBar, unacknowledged } from "./alarms.js";
import { link, root } from "./api.js";
import { h, mount } from "./dom.js";
import * as format from "./format.js";
import { icon } from "./icons.js";
import { live, me, now } from "./live.js";
import { empty } from "./parts.js";
import { current } from "./router.js";
import { sound } from "./sound.js";

const SECTIONS = [
  ["Overview", "overview", "/", /^\/($|scenes|wall)/],
  ["Events", "list", "/events", /^\/events/],
  ["History", "history", "/history", /^\/(history|report|gaps)/],
  ["Arming", "lock", "/arming", /^\/arming/],
  ["Models", "models", "/models", /^\/models/],
  ["Settings", "settings", "/settings", /^\/settings/],
];

export function startShell() {
  mount(document.querySelector("#bar"), topBar);
  const alarms = document.querySelector("#alarms");
  mount(alarms, () => [alarmBars(), soundBar()]);
  // A page grows at its end by what the alarms cover. It never shrinks, which could move it.
  let [room, visit] = [0, current.visit];
  const measure = () => {
    room = Math.max(room, alarms.offsetHeight);
    document.documentElement.style.setProperty("--alarms", `${alarms.offsetHeight}px`);
    document.documentElement.style.setProperty("--alarm-room", `${room}px`);
  };
  new ResizeObserver(measure).observe(alarms);
  mount(document.querySelector("main"), () => {
    if (visit !== current.visit) {
      [room, visit] = [0, current.visit];
      measure();
    }
    const content = pageContent();
    const { count, tone } = unacknowledged();
    if (count) sound.alarm(tone);
    const prefix = live.stale ? "NOT LIVE · " : count ? `(${count}) ALARM · ` : "";
    document.title = `${prefix}${current.page.title} · viewfuse`;
    document.body.classList.toggle("stale", live.stale);
    return h(".page", { key: current.visit }, content);
  });
}

/** A page that fails must neither keep showing a calm state, nor silence the alarms. */
function pageContent() {
  try {
    return current.view();
  } catch (error) {
    reportError(error);
    return empty("degraded", "This page cannot be shown", "Reload it. The server may have been upgraded.");
  }
}

function topBar() {
  const waiting = live.status?.alarms.count;
  const section = ([name, symbol, place, pattern]) =>
    h(
      "a",
      { href: root + place, "aria-current": pattern.test(current.place) ? "page" : null },
      icon(symbol),
      name,
      name === "Events" && waiting > 0 && h("span.count", { title: "Not acknowledged" }, waiting > 99 ? "99+" : waiting),
    );
  const dark = document.documentElement.dataset.theme === "dark";
  const tool = (label, symbol, onclick, text) =>
    h("button.plain", { "aria-label": label, title: label, onclick }, icon(symbol), text);
  const fresh = live.status && !live.stale;
  return [
    h("a.brand", { href: link`/` }, h("img", { src: link`/static/logo.svg`, alt: "" }), "viewfuse"),
    h("nav", { "aria-label": "Sections" }, SECTIONS.map(section)),
    h(
      ".tools",
      h(
        "span.pulse",
        { class: !fresh && "off", title: `Times are in your zone, ${format.zone}` },
        h("strong", fresh ? "Live" : live.stale ? "Not live" : "Connecting"),
        h("span", format.zoned(now())),
      ),
      sound.muted
        ? tool("Muted. Turn sound on", "muted", () => sound.toggle(), h("span.warning", "Muted"))
        : tool("Mute alarms in this tab", "sound", () => sound.toggle()),
      tool(dark ? "Use the light theme" : "Use the dark theme", dark ? "sun" : "moon", () => {
        document.documentElement.dataset.theme = dark ? "light" : "dark";
        localStorage.setItem("theme", document.documentElement.dataset.theme);
      }),
      h("a.button.plain", { href: link`/settings/account`, "aria-label": `Your account: ${me.name}` }, icon("user"), h("span.who", me.name)),
    ),
  ];
}
