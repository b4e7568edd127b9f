// Periods of the week: editing them, and showing them as bars.

import { put } from "./api.js";
import { act } from "./dialogs.js";
import { h } from "./dom.js";
import { icon } from "./icons.js";
import * as parts from "./parts.js";

export const DAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];
const DAY_MIN = 1440;

export const clock = (minutes) => [Math.floor(minutes / 60), minutes % 60].map((n) => String(n).padStart(2, "0")).join(":");
const minutesOf = (text) => text.split(":").reduce((hours, minutes) => hours * 60 + Number(minutes), 0);
export const nights = () => ({ days: [0, 1, 2, 3, 4], start_min: 18 * 60, end_min: 7 * 60 });
const allDay = (period) => period.end_min - period.start_min === DAY_MIN;

/** A period from the server, as the editor keeps it. */
export const editable = (period) => ({ ...period, whole: allDay(period) });

/** A period as the config has it. */
export const periodText = ({ days, start_min, end_min }) =>
  `${days.map((day) => DAYS[day].toLowerCase())} ${clock(start_min)}-${clock(end_min)}`;

/** Saves a scene's settings. Periods need a time zone, so a scene with none takes the browser's. */
export function saveInZone(address, hours, hasPeriods, save, success) {
  const zone = hasPeriods && !hours.data.time_zone && Intl.DateTimeFormat().resolvedOptions().timeZone;
  const work = async () => {
    if (zone) await put(`${address}/time-zone`, { time_zone: zone });
    await save();
    await hours.refresh();
  };
  return act(work, zone ? `${success} The scene's time zone is now ${zone}.` : success);
}

/** An editor that changes `periods` in place. */
export const periodList = (periods) => h("ul.items.periods", periods.map(periodRow));

export function zoneSelect(chosen, onchange, ...first) {
  const zones = [...new Set([chosen, "UTC", ...Intl.supportedValuesOf("timeZone")])].filter(Boolean).sort();
  const choices = [...first, ...zones.map((zone) => [zone, zone])];
  return parts.field("Time zone of the scene", parts.select({ onchange: (event) => onchange(event.target.value) }, choices, chosen));
}

export const hourAxis = () => h(".hours", { "aria-hidden": true }, [0, 6, 12, 18, 24].map((hour) => h("span", clock(hour * 60))));

function periodRow(period, number, periods) {
  const toggle = (day) => {
    const others = period.days.filter((each) => each !== day);
    if (others.length) period.days = others.length < period.days.length ? others : [...others, day].sort();
  };
  const timeInput = (key, label, midnight) =>
    h("input", {
      ...{ type: "time", "aria-label": label, value: clock(period[key] % DAY_MIN) },
      onchange: (event) => event.target.value && (period[key] = minutesOf(event.target.value) || midnight),
    });
  const setWhole = ({ target: { checked } }) =>
    Object.assign(period, checked ? { start_min: 0, end_min: DAY_MIN } : { ...nights(), days: period.days }, { whole: checked });
  return h(
    "li",
    { role: "group", "aria-label": `Period ${number + 1}` },
    h(".segments", DAYS.map((text, day) => h("button", { "aria-pressed": period.days.includes(day), onclick: () => toggle(day) }, text))),
    !period.whole && h(".actions", timeInput("start_min", "From", 0), "to", timeInput("end_min", "To", DAY_MIN), period.end_min < period.start_min && h("small", "next day")),
    h("label.check", h("input", { type: "checkbox", checked: period.whole, onchange: setWhole }), "All day"),
    h("button.plain", { "aria-label": `Delete period ${number + 1}`, onclick: () => periods.splice(number, 1) }, icon("trash")),
  );
}

/** No periods stand for the whole week. `none` names a day without any. */
export function weekBars(periods, none) {
  const blocks = DAYS.map(() => (periods.length ? [] : [[0, DAY_MIN]]));
  for (const { days, start_min, end_min } of periods) {
    for (const day of days) {
      blocks[day].push([start_min, end_min < start_min ? DAY_MIN : end_min]);
      if (end_min < start_min) blocks[(day + 1) % 7].push([0, end_min]);
    }
  }
  const words = ([start, end]) => `${clock(start)} to ${clock(end)}`;
  const block = ([start, end]) =>
    h("i", { title: words([start, end]), style: { left: `${start / 14.4}%`, width: `${(end - start) / 14.4}%` } });
  return h(
    ".week",
    DAYS.map((text, day) => [
      h("span", text),
      h(".track", { role: "img", "aria-label": blocks[day].map(words).join(", ") || none }, blocks[day].map(block)),
    ]),
    h("span"),
    hourAxis(),
  );
}
