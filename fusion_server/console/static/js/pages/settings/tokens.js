// Tokens with which programs use the API.

import { link, path, post, put, remove } from "../../api.js";
import { ask } from "../../dialogs.js";
import { h } from "../../dom.js";
import * as format from "../../format.js";
import { icon } from "../../icons.js";
import { now } from "../../live.js";
import * as parts from "../../parts.js";
import { ROLES, describedLimit, nameField, roleField, scenesField, withLimit } from "./fields.js";

const LIFETIMES = [["", "Until it is revoked"], ["30", "30 days"], ["365", "A year"]];

export function tokensTab(page) {
  const tokens = page.resource("/tokens");
  let fresh = null;

  const add = () =>
    ask({
      title: "Make a token",
      action: "Make",
      body: [nameField("What will use it. The audit trail shows this name."), roleField(), scenesField(), parts.field("Valid for", parts.select({ name: "days" }, LIFETIMES, ""))],
      submit: async (values) => {
        fresh = await post("/tokens", { ...withLimit(values), days: Number(values.days) || null });
        await tokens.refresh();
      },
    });

  const revoke = (name) =>
    ask({
      title: `Revoke ${name}?`,
      action: "Revoke",
      danger: true,
      body: h("p", "Whatever uses this token is refused from now on."),
      submit: () => remove(path`/tokens/${name}`).then(tokens.refresh).then(() => (fresh = null)),
    });

  const limit = (name, scenes) =>
    ask({
      title: `The scenes of ${name}`,
      action: "Save",
      body: scenesField(scenes),
      submit: (values) => put(path`/tokens/${name}/scenes`, withLimit(values)).then(tokens.refresh),
    });

  const row = ({ name, role, scenes, created_s, created_by, expires_s }) => [
    name,
    h("strong", name),
    ROLES[role],
    describedLimit(scenes),
    `${format.date(created_s)}, by ${created_by}`,
    !expires_s ? "Never" : expires_s < now() ? parts.badge("degraded", "degraded", "Expired") : format.date(expires_s),
    h(
      ".actions",
      role === "operator" && h("button", { "aria-label": `Scenes: ${name}`, onclick: () => limit(name, scenes) }, "Scenes"),
      h("button", { "aria-label": `Revoke ${name}`, onclick: () => revoke(name) }, "Revoke"),
    ),
  ];

  const view = (all) =>
    all.length
      ? parts.table(["Name", "Role", "Scenes", "Made", "Expires", ""], all.map(row))
      : parts.empty("key", "No tokens", "A token lets a program do all that the console does.");

  return () => [
    fresh && parts.notice(
      "watching",
      "key",
      h("p", { role: "status" }, `Copy the token of ${fresh.name} now. It is not shown again.`),
      h("input.secret", { readonly: true, value: fresh.secret, "aria-label": "The new token", onfocus: (event) => event.target.select() }),
    ),
    parts.panel(
      "API tokens",
      h(".actions", h("a.button", { href: link`/reference`, "data-reload": true, target: "_blank" }, "API reference"), h("button.primary", { onclick: add }, icon("plus"), "Make a token")),
      parts.loaded(tokens, view),
    ),
  ];
}
