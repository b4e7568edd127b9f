// The alarm bars. They lie over the foot of every page, and sound, until they are acknowledged.

import { link, path, post, root } from "./api.js";
import { act } from "./dialogs.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { icon } from "./icons.js";
import { acknowledgeOutage, live, me, now } from "./live.js";
import { sceneName } from "./names.js";
import { CAUSES } from "./parts.js";
import { current } from "./router.js";
import { sound } from "./sound.js";

const LOGIN_WARNING_S = 15 * 60;

/** How many alarms wait, and the tone of the most urgent. */
export function unacknowledged() {
  // Events cannot be acknowledged without the server, so they do not sound without it either.
  const { count = 0, blind = [] } = (!live.stale && live.status?.alarms) || {};
  const lost = live.outage && !live.outage.acknowledged ? 1 : 0;
  return { count: count + blind.length + lost, tone: count ? "event" : "fault" };
}

export function alarmBars() {
  const { alarms, faults = [] } = live.status ?? {};
  const lost = live.outage && !live.outage.until_s;
  return [
    lost ? outageBar(live.outage) : live.stale && bar("stale", "lost", "Reconnecting…", "What you see is not live."),
    alarms?.count > 0 && eventBar(alarms),
    alarms?.blind.length > 0 && blindBar(alarms.blind),
    live.outage && !lost && outageBar(live.outage),
    faults.map((fault) => bar("fault", "degraded", "", fault)),
    !live.stale && me.expires_s - now() < LOGIN_WARNING_S && loginBar(),
  ];
}

export function soundBar() {
  if (!sound.blocked || !live.status) return null;
  const text = "The browser blocks sound, so alarms are silent.";
  return bar("hint", "muted", "", text, h("button", "Allow sound"));
}

function bar(kind, symbol, title, text, ...actions) {
  return h(
    ".alarm",
    { class: kind, key: `${kind} ${title ? "" : text}` },
    icon(symbol),
    h("p", title && h("strong", { role: "alert" }, title), " ", h("span", text)),
    h(".actions", actions),
  );
}

// Each alarm gets a new button, so that a key held down does not acknowledge one after another.
const acknowledge = (key, work) =>
  h("button.solid", { key, disabled: live.stale, onclick: () => act(work) }, "Acknowledge");

export function acknowledgeAll(selector) {
  const { count = 0, events } = live.status?.alarms ?? {};
  const work = () => post("/alarms/acknowledgement", { until_s: events[0].raised_s });
  return count > 1 && h(selector, { disabled: live.stale, onclick: () => act(work) }, `Acknowledge all ${count}`);
}

function loginLink(text) {
  const next = encodeURIComponent(current.place + location.search);
  return h("a.button", { href: `${root}/login?next=${next}`, "data-reload": true }, text);
}

function loginBar() {
  return bar("fault", "lock", "", `Your login ends at ${format.minute(me.expires_s)}.`, loginLink("Log in again"));
}

function outageBar({ since_s, until_s, why, loggedOut, acknowledged }) {
  const button = !acknowledged && h("button.solid", { onclick: acknowledgeOutage }, "Acknowledge");
  const since = format.moment(since_s);
  if (until_s) {
    const text = `From ${since}, for ${format.duration(until_s - since_s)}. It is back.`;
    return bar("fault back", "lost", "The server was lost", text, button);
  }
  const text = `Nothing here has been live since ${since}, and no event will show.`;
  if (loggedOut) return bar("lost", "lock", "Your login has ended", text, loginLink("Log in"), button);
  return bar("lost", "lost", "The server is lost", `${text} ${why}`, button);
}

function eventBar({ count, events: [event] }) {
  const more = count > 1 && [" · ", h("a", { href: link`/events?show=new` }, `${count - 1} more`)];
  const here = current.place === `/events/${event.id}`;
  return bar(
    "event",
    "event",
    h("a", { href: link`/events/${event.id}` }, `${sceneName(event.scene)}: ${event.headline}`),
    [format.time(event.raised_s), ` · ${event.closed ? format.ago(event.raised_s) : "ongoing"}`, event.found_late && " · found late", more],
    !here && h("a.button.wide", { href: link`/events/${event.id}` }, "See event"),
    acknowledgeAll("button.wide"),
    acknowledge(event.id, () => post(path`/events/${event.id}/acknowledgement`)),
  );
}

function blindBar(intervals) {
  const still = intervals.filter((interval) => !interval.until_s);
  const [first] = still.length ? still : intervals.toSorted((a, b) => b.until_s - a.until_s);
  const names = (still.length ? still : intervals).map((interval) => sceneName(interval.scene));
  const verb = [["was", "were"], ["is", "are"]][Number(still.length > 0)][Number(names.length > 1)];
  const text = still.length
    ? `Not watched since ${format.moment(first.since_s)}.`
    : `From ${format.moment(first.since_s)}, for ${format.duration(first.until_s - first.since_s)}.`;
  const cause = first.cause && ` ${CAUSES[first.cause]}.`;
  const earliest_s = Math.min(...intervals.map((interval) => interval.earlier_since_s ?? Infinity));
  const earlier = earliest_s < Infinity && ` There were earlier outages, from ${format.moment(earliest_s)} on.`;
  const gaps = h("a", { href: intervals.length > 1 ? link`/gaps` : link`/gaps?scene=${first.scene}` }, "All gaps");
  const others = still.length > 0 && intervals.length > still.length && ` ${intervals.length - still.length} more went blind and recovered.`;
  const href = intervals.length > 1 ? link`/` : link`/scenes/${first.scene}`;
  const all = () => post("/alarms/blind/acknowledgement", { scenes: intervals.map((interval) => interval.scene) });
  return bar(
    still.length ? "blind" : "fault past",
    "blind",
    h("a", { href }, `${format.listed(names, 3)} ${verb} blind`),
    [text, cause, earlier, others, " ", gaps],
    href !== root + current.place && h("a.button.wide", { href }, intervals.length > 1 ? "See scenes" : "See scene"),
    acknowledge(names.join(), all),
  );
}
