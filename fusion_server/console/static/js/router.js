// Pages change without a reload: a reload would interrupt an alarm, and browsers would block
// its sound again.

import { get, root } from "./api.js";
import { drawNow, redraw } from "./dom.js";
import { live } from "./live.js";

/** What a page may use. All of it ends when the viewer leaves the page. */
class Page {
  title = "";
  /** While this returns true, leaving asks first. */
  unsaved = () => false;
  query = new URLSearchParams(location.search);
  #leaving = new AbortController();
  signal = this.#leaving.signal;

  /** Call `work` once a second while the tab can be seen. */
  everySecond(work) {
    const listener = () => document.hidden || work();
    live.onTick.add(listener);
    this.signal.addEventListener("abort", () => live.onTick.delete(listener));
  }

  /**
   * `{data, error, refresh}` of an address, which may be a function. It is fetched again every
   * `everyS` seconds, after a failure, or whenever the value of `when()` changes.
   */
  resource(address, { everyS = Infinity, when = () => null } = {}) {
    let [latest, waiting, age, seen] = [0, 0, 0, when()];
    const resource = { data: null, error: null };
    resource.refresh = async () => {
      const turn = ++latest;
      [age, seen] = [0, when()];
      waiting += 1;
      const outcome = await get(address.call?.() ?? address).then(
        (data) => ({ data, error: null }),
        (error) => ({ error }),
      );
      waiting -= 1;
      if (turn === latest) Object.assign(resource, outcome);
      redraw();
    };
    this.everySecond(() => {
      const retryable = resource.error && !(resource.error.status >= 402 && resource.error.status < 500);
      const due = ++age >= (retryable ? 2 : everyS) || seen !== when();
      if (due && !waiting && !live.stale) resource.refresh();
    });
    resource.refresh();
    return resource;
  }

  leave() {
    this.#leaving.abort();
  }
}

export const current = { page: null, view: () => null, place: "/", visit: 0 };
let routes = [];
let address = "";

export function startRouter(table) {
  routes = table;
  addEventListener("popstate", () => {
    if (address === location.pathname + location.search) return;
    if (mayLeave()) open();
    else history.pushState(null, "", address);
  });
  addEventListener("beforeunload", (event) => current.page.unsaved() && event.preventDefault());
  document.addEventListener("click", (event) => {
    const anchor = event.target.closest("a[href]:not([download], [data-reload], [href^='#'])");
    const plain = !(event.button || event.ctrlKey || event.metaKey || event.shiftKey);
    if (!anchor || !plain || anchor.origin !== location.origin) return;
    event.preventDefault();
    go(anchor.href);
  });
  open();
}

export function go(href) {
  if (!mayLeave()) return;
  history.pushState(null, "", href);
  open();
  scrollTo(0, 0);
  document.querySelector("main").focus({ preventScroll: true });
}

/** Put a page's own state into its address, so that it can be shared and returned to. */
export function setQuery(query) {
  address = location.pathname + (String(query) ? `?${query}` : "");
  history.replaceState(null, "", address);
}

function mayLeave() {
  return !current.page.unsaved() || confirm("Leave without saving your changes?");
}

function open() {
  address = location.pathname + location.search;
  const { pathname } = location;
  const inside = `${pathname}/`.startsWith(`${root}/`) ? pathname.slice(root.length) : pathname;
  current.place = inside.replace(/\/$/, "") || "/";
  const [pattern, build] = routes.find(([each]) => each.test(current.place));
  const names = pattern.exec(current.place).slice(1);
  current.page?.leave();
  current.page = new Page();
  current.visit += 1;
  current.view = build(current.page, ...names.map((name) => name && decodeURIComponent(name)));
  drawNow();
}
