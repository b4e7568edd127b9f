// The status that every page shares, polled once a second, and whether it is stale.

import { get, post, root } from "./api.js";
import { redraw } from "./dom.js";

const STALE_MS = 4000;
const LOST_MS = 7000;
const RENEW_MS = 1_800_000;

export const me = JSON.parse(document.body.dataset.caller);
export const isAdmin = me.role === "admin";

export const live = {
  status: null,
  /** Nothing has come for some seconds, so what is shown may no longer be true. */
  stale: false,
  /** `{since_s, until_s, why, loggedOut, acknowledged}`, until it is over and acknowledged. */
  outage: null,
  onTick: new Set(),
};

let clockOffsetS = 0;
let answeredAt = Date.now();
let tickedAt = Date.now();
let askingSince = Date.now();
let failure = null;
let asking = false;
let renewAt = 0;

/** The server's clock, which a viewer's may not match. */
export const now = () => Date.now() / 1000 + clockOffsetS;

export async function refreshStatus() {
  try {
    const status = await get("/status", { timeoutS: 6 });
    if (Math.abs(status.time_s - now()) > 2) clockOffsetS = status.time_s - Date.now() / 1000;
    live.status = status;
    answeredAt = askingSince = Date.now();
    failure = null;
  } catch (error) {
    failure = error;
  }
  updateOutage();
}

export function acknowledgeOutage() {
  live.outage = live.outage.until_s ? null : { ...live.outage, acknowledged: true };
}

export function startPolling() {
  const address = `${root}/static/js/ticker.js`;
  const policy = window.trustedTypes?.createPolicy("ticker", { createScriptURL: () => address });
  new Worker(policy?.createScriptURL("") ?? address).onmessage = tick;
  // If the worker did not load, the page would never poll and would look live for ever.
  setInterval(() => Date.now() - tickedAt > 1500 && tick(), 1000);
  document.addEventListener("visibilitychange", tick);
  tick();
}

async function tick() {
  // A phone that slept has stale data, but has not lost the server until a request fails.
  if (Date.now() - tickedAt > STALE_MS && !failure) askingSince = Date.now();
  tickedAt = Date.now();
  updateOutage();
  for (const listener of live.onTick) listener();
  if (asking) return;
  asking = true;
  await refreshStatus();
  asking = false;
  if (!failure && Date.now() >= renewAt) renewLogin();
}

/** The server prolongs only the logins of its `wall_users`. */
async function renewLogin() {
  renewAt = Date.now() + 60_000;
  const renewed = await post("/session/renewal").catch(() => null);
  if (renewed) [me.expires_s, renewAt] = [renewed.expires_s, Date.now() + RENEW_MS];
}

function updateOutage() {
  const loggedOut = failure?.status === 401;
  live.stale = loggedOut || Date.now() - answeredAt > STALE_MS;
  const ongoing = live.outage && !live.outage.until_s;
  if (loggedOut || Date.now() - askingSince > LOST_MS) {
    const since_s = answeredAt / 1000 + clockOffsetS;
    const why = failure?.status ? failure.message : "";
    live.outage = { ...(ongoing ? live.outage : { since_s }), loggedOut, why };
  } else if (ongoing && !live.stale) {
    const { acknowledged, loggedOut } = live.outage;
    live.outage = acknowledged || loggedOut ? null : { ...live.outage, until_s: now() };
  }
  redraw();
}
