// The weekly hours in which a scene's events alert operators.

import { link, path, put, remove } from "../api.js";
import { act } from "../dialogs.js";
import { h, redraw } from "../dom.js";
import * as format from "../format.js";
import { icon } from "../icons.js";
import { isAdmin } from "../live.js";
import * as parts from "../parts.js";

const DAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];
const DAY_MIN = 1440;

const clock = (minutes) => [Math.floor(minutes / 60), minutes % 60].map((n) => String(n).padStart(2, "0")).join(":");
const minutesOf = (text) => text.split(":").reduce((hours, minutes) => hours * 60 + Number(minutes), 0);
const nights = () => ({ days: [0, 1, 2, 3, 4], start_min: 18 * 60, end_min: 7 * 60 });
const allDay = (period) => period.end_min - period.start_min === DAY_MIN;

export function schedulePage(page, name) {
  page.title = `Schedule of ${name}`;
  const address = path`/scenes/${name}`;
  const detail = page.resource(address);
  let [saved, plan] = [null, null];
  page.unsaved = () => plan != null && JSON.stringify(plan) !== saved;

  async function save() {
    const sent = JSON.stringify(plan);
    const text = ({ days, start_min, end_min }) => `${days.map((day) => DAYS[day].toLowerCase())} ${clock(start_min)}-${clock(end_min)}`;
    const body = { time_zone: plan.time_zone, armed: plan.periods.map(text) };
    const work = () => (body.armed.length ? put(`${address}/schedule`, body) : remove(`${address}/schedule`));
    if (await act(work, "The schedule is saved.")) saved = sent;
    redraw();
  }

  function periodRow(period, number) {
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
      h("button.plain", { "aria-label": `Delete period ${number + 1}`, onclick: () => plan.periods.splice(number, 1) }, icon("trash")),
    );
  }

  function editor() {
    const zones = [...new Set([plan.time_zone, "UTC", ...Intl.supportedValuesOf("timeZone")])].sort();
    const onchange = (event) => (plan.time_zone = event.target.value);
    return parts.panel(
      "Armed periods",
      h("button", { onclick: () => plan.periods.push(nights()) }, icon("plus"), "Add a period"),
      plan.periods.length
        ? [
            h("ul.items.periods", plan.periods.map(periodRow)),
            h(".padded", parts.field("Time zone of the scene", parts.select({ onchange }, zones.map((zone) => [zone, zone]), plan.time_zone))),
          ]
        : parts.empty("calendar", "Always armed", "Add a period to alert only at certain times."),
    );
  }

  function view({ schedule }) {
    if (!plan) {
      const periods = (schedule?.periods ?? []).map((period) => ({ ...period, whole: allDay(period) }));
      saved ??= JSON.stringify({ time_zone: schedule?.time_zone ?? format.zone, periods });
      plan = JSON.parse(saved);
    }
    return [
      parts.heading("Weekly schedule", {
        back: { href: link`/scenes/${name}`, text: name },
        text: "Events alert people while the scene is armed. At other times they are only stored. A blind scene always alerts.",
        actions: isAdmin && [
          h("button", { disabled: !page.unsaved(), onclick: () => (plan = null) }, "Discard"),
          h("button.primary", { disabled: !page.unsaved(), onclick: save }, "Save schedule"),
        ],
      }),
      parts.panel("Armed hours", h("span.soft", plan.periods.length ? plan.time_zone : "Always"), h(".padded", week(plan.periods))),
      isAdmin ? editor() : h("p.soft", "Administrators can change the schedule."),
    ];
  }

  return () => parts.loaded(detail, view);
}

function week(periods) {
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
      h(".track", { role: "img", "aria-label": blocks[day].map(words).join(", ") || "Not armed" }, blocks[day].map(block)),
    ]),
    h("span"),
    h(".hours", { "aria-hidden": true }, [0, 6, 12, 18, 24].map((hour) => h("span", clock(hour * 60)))),
  );
}
