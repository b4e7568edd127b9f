// Who may log in.

import { path, post, put, remove } from "../../api.js";
import { ask } from "../../dialogs.js";
import { h } from "../../dom.js";
import * as format from "../../format.js";
import { icon } from "../../icons.js";
import { me } from "../../live.js";
import * as parts from "../../parts.js";
import { ROLES, describedLimit, nameField, newPasswordField, roleField, scenesField, withLimit } from "./fields.js";

export function usersTab(page) {
  const users = page.resource("/users");
  const form = (title, action, body, send, danger) =>
    () => ask({ title, action, body, danger, submit: (values) => send(values).then(users.refresh) });

  function row({ name, role, scenes, last_login_s, has_password }) {
    const address = path`/users/${name}`;
    const button = (text, onclick) => h("button", { onclick, "aria-label": `${text}: ${name}` }, text);
    return [
      name,
      [h("strong", name), name === me.name && h("span.faint", " (you)"), !has_password && h("small", "Logs in by link only")],
      ROLES[role],
      describedLimit(scenes),
      last_login_s ? format.time(last_login_s, format.ago(last_login_s)) : "Never",
      name !== me.name && h(
        ".actions",
        button("Role", form(`The role of ${name}`, "Save", roleField(role), (values) => put(`${address}/role`, values))),
        role === "operator" && button("Scenes", form(`The scenes of ${name}`, "Save", scenesField(scenes), (values) => put(`${address}/scenes`, withLimit(values)))),
        button("Password", form(`A new password for ${name}`, "Save", [newPasswordField("Password"), h("p.soft", "This logs them out everywhere.")], (values) => put(`${address}/password`, values))),
        button("Remove", form(`Remove ${name}?`, "Remove", h("p", "They are logged out at once. API tokens that they made stay until you revoke them."), () => remove(address), true)),
      ),
    ];
  }

  const add = () => form("Add a user", "Add", [nameField(), roleField(), scenesField(), newPasswordField("Password")], (values) => post("/users", withLimit(values)))();
  return () =>
    parts.panel(
      "Users",
      h("button.primary", { onclick: add }, icon("plus"), "Add a user"),
      parts.loaded(users, (all) => parts.table(["Name", "Role", "Scenes", "Last login", ""], all.map(row))),
    );
}
