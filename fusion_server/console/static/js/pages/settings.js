// The settings' tabs. An operator has only the first and the last.

import { link } from "../api.js";
import { h } from "../dom.js";
import { isAdmin } from "../live.js";
import * as parts from "../parts.js";
import { accountTab } from "./settings/account.js";
import { auditTab } from "./settings/audit.js";
import { camerasTab } from "./settings/cameras.js";
import { notificationsTab } from "./settings/notifications.js";
import { scenesTab } from "./settings/scenes.js";
import { tokensTab } from "./settings/tokens.js";
import { usersTab } from "./settings/users.js";

const TABS = [
  { name: "scenes", title: "Scenes", build: scenesTab },
  { name: "cameras", title: "Cameras", build: camerasTab, admin: true },
  { name: "notifications", title: "Notifications", build: notificationsTab, admin: true },
  { name: "users", title: "Users", build: usersTab, admin: true },
  { name: "tokens", title: "API tokens", build: tokensTab, admin: true },
  { name: "audit", title: "Audit trail", build: auditTab, admin: true },
  { name: "account", title: "Your account", build: accountTab },
];

export function settingsPage(page, name = "scenes") {
  const allowed = TABS.filter((tab) => isAdmin || !tab.admin);
  const chosen = allowed.find((tab) => tab.name === name);
  page.title = chosen?.title ?? "Settings";
  const view = chosen?.build(page) ?? (() => parts.empty("lock", "This is not one of your pages", "Choose a tab above."));
  const tab = (each) => h("a", { href: link`/settings/${each.name}`, "aria-current": each === chosen ? "page" : null }, each.title);
  return () => [parts.heading("Settings"), h("nav.tabs", { "aria-label": "Settings" }, allowed.map(tab)), view()];
}
