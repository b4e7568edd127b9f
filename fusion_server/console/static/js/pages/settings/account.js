// One's own login.

import { link, put, remove } from "../../api.js";
import { act, ask, showToast } from "../../dialogs.js";
import { h } from "../../dom.js";
import * as format from "../../format.js";
import { me } from "../../live.js";
import * as parts from "../../parts.js";
import { ROLES, describedLimit, newPasswordField } from "./fields.js";

export function accountTab() {
  const changePassword = () =>
    ask({
      title: "Change your password",
      action: "Change",
      body: [
        parts.field("Current password", h("input", { name: "current", type: "password", autocomplete: "current-password" }), "Leave it empty if you have none yet."),
        newPasswordField("New password"),
      ],
      submit: (values) => put("/session/password", values).then(() => showToast("Your password is changed, and your other logins have ended.")),
    });
  const logOut = async () => (await act(() => remove("/session"))) && location.assign(link`/login`);
  return () =>
    h(
      ".narrow",
      parts.panel(
        me.name,
        null,
        h(
          ".padded.stack",
          parts.facts([
            ["Role", ROLES[me.role]],
            ["Scenes", describedLimit(me.scenes)],
            ["This login ends", format.moment(me.expires_s, format.minute)],
            ["Times are shown in", format.zone],
          ]),
          h(".actions", h("button", { onclick: changePassword }, "Change password"), h("button", { onclick: logOut }, "Log out")),
        ),
      ),
    );
}
