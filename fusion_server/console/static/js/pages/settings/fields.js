// The form fields that users, tokens and one's own account share.

import { h } from "../../dom.js";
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

export const newPasswordField = (label) =>
  parts.field(
    label,
    h("input", { name: "password", type: "password", required: true, minlength: 10, autocomplete: "new-password" }),
    "Ten characters or more.",
  );
