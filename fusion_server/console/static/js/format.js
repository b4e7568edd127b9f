// Numbers and times as people read them. Times are in the viewer's zone and language.

import { h } from "./dom.js";
import { now } from "./live.js";

const formatter = (options) => {
  const format = new Intl.DateTimeFormat(undefined, options);
  return (time_s) => format.format(time_s * 1000);
};
const MINUTE = { hour: "2-digit", minute: "2-digit" };
const DAY = { weekday: "short", day: "numeric", month: "short" };

export const minute = formatter(MINUTE);
export const second = formatter({ ...MINUTE, second: "2-digit" });
export const zoned = formatter({ ...MINUTE, second: "2-digit", timeZoneName: "short" });
export const date = formatter({ ...DAY, year: "numeric" });
export const fullTime = formatter({ dateStyle: "full", timeStyle: "long" });
export const dayOfMonth = formatter({ day: "numeric", month: "short" });
export const month = formatter({ month: "short" });
export const year = formatter({ year: "numeric" });
const shortDate = formatter(DAY);

export const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;

export function day(time_s) {
  const yesterday = new Date(now() * 1000);
  yesterday.setDate(yesterday.getDate() - 1);
  const names = { [date(now())]: "Today", [date(yesterday / 1000)]: "Yesterday" };
  return names[date(time_s)] ?? date(time_s);
}

/** The time, after its date unless that is today. */
export function moment(time_s, clock = second) {
  if (date(time_s) === date(now())) return clock(time_s);
  const near = Math.abs(now() - time_s) < 180 * 86400;
  return `${(near ? shortDate : date)(time_s)}, ${clock(time_s)}`;
}

export function time(time_s, text = moment(time_s)) {
  const datetime = new Date(time_s * 1000).toISOString();
  return h("time", { datetime, title: fullTime(time_s) }, text);
}

export function duration(seconds) {
  if (seconds < 9.95) return `${Math.max(seconds, 0).toFixed(1)} s`;
  if (seconds < 90) return `${Math.round(seconds)} s`;
  if (seconds < 6000) return `${Math.round(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Number((seconds / 3600).toFixed(1))} h`;
  return `${Math.round(seconds / 86400)} days`;
}

export function ago(time_s) {
  return now() - time_s < 10 ? "just now" : `${duration(now() - time_s)} ago`;
}

export const score = (value) => (value == null ? "–" : value.toFixed(value < 10 ? 2 : 1));

/** Rounded down, so that 100% means all. */
export const percent = (share) => `${Math.floor(share * 1000 + 1e-6) / 10}%`;

export const counted = (n, noun) => `${n.toLocaleString()} ${noun}${n === 1 ? "" : "s"}`;

export function listed(names, most = 4) {
  const shown = names.length > most ? names.slice(0, most - 1) : [...names];
  if (shown.length < names.length) shown.push(`${names.length - shown.length} more`);
  return new Intl.ListFormat("en-GB").format(shown);
}

export function bytes(count) {
  return count < 1e9 ? `${(count / 1e6).toFixed(1)} MB` : `${(count / 1e9).toFixed(1)} GB`;
}

export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
