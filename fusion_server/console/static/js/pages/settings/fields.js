// The form fields that users, tokens and one's own account share.

import { h } from "../../dom.js";
import { live } from "../../live.js";
import * as parts from "../../parts.js";

export const ROLES = { operator: "Operator", admin: "Administrator" };

export const nameField = (help) =>
  parts.field("Name", h("input", { name: "name", required: true, maxlength: 64, autocomplete: "off" }), help);

export const roleField = (chosen = "operator") =>
  parts.field(
    "Role",
    parts.select({ name: "role" }, Object.entries(ROLES), chosen),
    "Operators view, acknowledge, mark, snooze, arm and mute. Administrators also change masks, schedules, models and users.",
  );

export const describedLimit = (scenes) => (scenes ? scenes.join(", ") || "None" : "All");

/** `chosen` is the present limit, or null for all scenes. `withLimit` reads the answer. */
export function scenesField(chosen = null) {
  const names = [...new Set([...(live.status?.scenes ?? []).map(({ name }) => name), ...(chosen ?? [])])].sort((a, b) => a.localeCompare(b, undefined, { numeric: true }));
  const limit = (event) => (event.target.form.elements.limited.value = "yes");
  const choice = (type, name, value, checked, text, onchange) => h("label", h("input", { type, name, value, checked, onchange }), text);
  return h(
    "fieldset.scenes",
    h("legend", "Scenes"),
    choice("radio", "limited", "no", !chosen, "All, also those added later"),
    choice("radio", "limited", "yes", Boolean(chosen), "Only these, for an operator:"),
    h(".names", names.map((name) => choice("checkbox", `scene:${name}`, name, Boolean(chosen?.includes(name)), name, limit))),
  );
}

/** A form's values, with those of `scenesField` turned into `scenes`. */
export function withLimit({ limited, ...values }) {
  const isScene = ([key]) => key.startsWith("scene:");
  const scenes = limited === "yes" ? Object.entries(values).filter(isScene).map(([, name]) => name) : null;
  return { ...Object.fromEntries(Object.entries(values).filter((entry) => !isScene(entry))), scenes };
}

export const newPasswordField = (label) =>
  parts.field(
    label,
    h("input", { name: "password", type: "password", required: true, minlength: 10, autocomplete: "new-password" }),
    "Ten characters or more.",
  );
