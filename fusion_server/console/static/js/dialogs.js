// Confirmation dialogs, and toasts that show how an action went.

import { draw, h, mount, redraw } from "./dom.js";
import { icon } from "./icons.js";
import { refreshStatus } from "./live.js";

let toast = null;

mount(document.querySelector("#toasts"), () => {
  if (!toast) return null;
  const { text, failed } = toast;
  return h(
    ".toast",
    { class: failed && "failed" },
    icon(failed ? "degraded" : "check"),
    h("span", text),
    h("button.plain", { "aria-label": "Dismiss", onclick: () => (toast = null) }, icon("close")),
  );
});

/** A failure stays until it is dismissed. */
export function showToast(text, failed = false) {
  const own = (toast = { text, failed });
  if (!failed) setTimeout(() => toast === own && ((toast = null), redraw()), 5000);
  redraw();
}

/** Do something through the API, and say if it failed. Resolves to whether it worked. */
export async function act(work, success) {
  try {
    await work();
  } catch (error) {
    showToast(error.message, true);
    return false;
  }
  toast = null;
  if (success) showToast(success);
  redraw();
  refreshStatus();
  return true;
}

/** A modal form. It stays open, with the reason, if `submit(values)` fails. */
export function ask({ title, body, action, danger = false, submit = null }) {
  const element = document.createElement("dialog");
  const show = (error = "", busy = false) => {
    const onsubmit = async (event) => {
      event.preventDefault();
      if (busy) return;
      const values = Object.fromEntries(new FormData(event.target));
      show("", true);
      try {
        await submit?.(values);
        element.close();
        redraw();
      } catch (failure) {
        show(failure.message);
      }
    };
    const children = [
      h("h2", title),
      h(".stack", body),
      error && h("p.problem", { role: "alert" }, error),
      h(
        ".actions",
        submit && h("button", { type: "button", onclick: () => element.close() }, "Cancel"),
        h("button", { class: danger ? "danger" : "primary", "aria-busy": busy }, action),
      ),
    ];
    draw(element, h("form", { onsubmit }, children));
  };
  element.setAttribute("aria-label", title);
  element.onclose = () => element.remove();
  show();
  document.body.append(element);
  element.showModal();
}
