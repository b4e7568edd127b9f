// Line drawings on a grid of 24.

import { h } from "./dom.js";

const ring = (x, y, r) => `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;
const EYE = "M2 12Q6 5 12 5T22 12Q18 19 12 19T2 12Z";
const BELL = "M4 17h16l-2-3v-4a6 6 0 0 0-12 0v4ZM10 20.5h4";
const SPEAKER = "M3 9v6h4l5 4V5L7 9Z";
const SLASH = "M3 3l18 18";

const PATHS = {
  back: "M15 5l-7 7 7 7",
  bell: BELL,
  blind: `${EYE}${SLASH}`,
  calendar: "M4 6h16v14H4ZM4 11h16M8 3v5M16 3v5",
  camera: "M3 7h12v10H3ZM15 11l6-3v8l-6-3",
  check: "M5 12.5l4.5 4.5L19 7",
  close: "M6 6l12 12M18 6L6 18",
  degraded: "M12 4l9.5 16h-19ZM12 10v4.5M12 17.3v.2",
  download: "M12 4v11M7 11l5 5 5-5M5 20h14",
  event: "M13.5 2.5L5 13.5h6l-.5 8L19 10.5h-6Z",
  forward: "M9 5l7 7-7 7",
  history: `${ring(12, 12, 9)}M12 7v5l3.5 2`,
  keep: "M6 4h12v17l-6-4.5L6 21Z",
  key: `${ring(7.5, 15.5, 4)}M10.5 12.5L20 3M16 7l3 3`,
  learning: "M6 3h12M6 21h12M7.5 3v4l9 10v4M16.5 3v4l-9 10v4",
  list: "M9 6h11M9 12h11M9 18h11M4 6h1M4 12h1M4 18h1",
  lock: "M5 11h14v9H5ZM8 11V8a4 4 0 0 1 8 0v3",
  lost: `M2.5 9.5a14 14 0 0 1 19 0M6.5 14a8.2 8.2 0 0 1 11 0M12 18.5v.2${SLASH}`,
  mask: "M4 8l9-4 7 6-3 10-11-2ZM7 13l7-7M9 17l9-9",
  minus: "M5 12h14",
  models: "M12 3l9 5-9 5-9-5ZM3 12.5l9 5 9-5M3 16.5l9 5 9-5",
  moon: "M20 14.5A8.5 8.5 0 1 1 9.5 4 7 7 0 0 0 20 14.5Z",
  muted: `${SPEAKER}M16 9.5l5 5M21 9.5l-5 5`,
  overview: "M4 4h6.5v6.5H4ZM13.5 4H20v6.5h-6.5ZM4 13.5h6.5V20H4ZM13.5 13.5H20V20h-6.5Z",
  pause: "M8 5v14M16 5v14",
  play: "M7 4.5v15L19 12Z",
  plus: "M12 5v14M5 12h14",
  quiet: `${BELL}${SLASH}`,
  retrain: "M20 12a8 8 0 1 1-2.5-5.8L20 8.5M20 3.5v5h-5",
  settings: `M4 7h8M17 7h3M4 17h3M12 17h8${ring(14.5, 7, 2.5)}${ring(9.5, 17, 2.5)}`,
  sound: `${SPEAKER}M15.5 9a4.5 4.5 0 0 1 0 6M18.5 6a9 9 0 0 1 0 12`,
  sun: `${ring(12, 12, 4)}M12 2v2M12 20v2M2 12h2M20 12h2M5 5l1.4 1.4M19 19l-1.4-1.4M5 19l1.4-1.4M19 5l-1.4 1.4`,
  trash: "M4 7h16M9 7V4h6v3M6.5 7l1 13h9l1-13",
  undo: "M8 4L3.5 8.5 8 13M4 8.5h10a5.5 5.5 0 0 1 0 11h-4",
  unlock: "M5 11h14v9H5ZM8 11V7a4 4 0 0 1 7.7-1.5",
  user: `${ring(12, 8, 4)}M4.5 20.5a7.7 7.7 0 0 1 15 0`,
  watching: `${EYE}${ring(12, 12, 2.8)}`,
};

export function icon(name) {
  return h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": true }, h("path", { d: PATHS[name] }));
}
