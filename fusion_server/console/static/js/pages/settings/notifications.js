// The targets that are notified, with a button to try each.

import { path, post } from "../../api.js";
import { h, redraw } from "../../dom.js";
import * as format from "../../format.js";
import * as parts from "../../parts.js";

const KINDS = { webhook: "Webhook", mqtt: "MQTT", apprise: "Apprise" };

export function notificationsTab(page) {
  const targets = page.resource("/targets", { everyS: 3 });
  const tests = new Map();

  async function test(name) {
    if (tests.get(name)?.running) return;
    tests.set(name, { running: true });
    tests.set(name, await post(path`/targets/${name}/test`).catch((error) => ({ error: error.message })));
    redraw();
  }

  function row(target) {
    const tested = tests.get(target.name);
    return [
      target.name,
      [h("strong", target.name), h("small", `${KINDS[target.kind]} · ${target.where}`)],
      target.scenes ? format.listed(target.scenes) : "All",
      delivery(target),
      [
        h("button", { "aria-busy": Boolean(tested?.running), onclick: () => test(target.name) }, "Send a test"),
        h("small", { role: "status", class: tested?.error && "problem" }, tested && (tested.running ? "Sending…" : tested.error || "The test was delivered.")),
      ],
    ];
  }

  const howToAdd = ["Add a chat, push or mail service, a webhook or an MQTT broker on the server, with ", h("code", "viewfuse notify add"), "."];
  const view = (all) =>
    all.length
      ? [parts.table(["Target", "Scenes", "Delivery", ""], all.map(row)), h(".padded", h("small", howToAdd))]
      : parts.empty("bell", "No notification targets", howToAdd);
  return () => parts.panel("Notification targets", null, parts.loaded(targets, view));
}

function delivery({ error, waiting, dropped, last_delivery_s }) {
  const last = last_delivery_s ? `Delivered ${format.ago(last_delivery_s)}` : "Nothing sent yet";
  return [
    error ? parts.badge("degraded", "degraded", "Failing") : parts.badge(last_delivery_s ? "watching" : "", "check", last),
    error && h("small", error),
    waiting > 0 && h("small", `${format.counted(waiting, "notice")} waiting`),
    dropped > 0 && h("small.problem", `${format.counted(dropped, "notice")} dropped`),
  ];
}
