// Line icons, on a grid of 16 by 16.

import { h } from "../lib/dom.js";

/** @type {(x: number, y: number, r: number) => string} */
const circle = (x, y, r) => `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;
const RING = circle(8, 8, 6.25);

const PATHS = {
  runs: "M2 3.5h7M5 8h9M3.5 12.5h7",
  inbox: "M2 9l1.7-5.5h8.6L14 9v4H2zM2 9h3.5l.8 1.7h3.4L10.5 9H14",
  threads: "M2.5 3h11v8H8l-3 2.5V11H2.5z",
  graphs: `${circle(8, 3.5, 1.75)}${circle(3.5, 12.5, 1.75)}${circle(12.5, 12.5, 1.75)}M7.2 5.2l-2.9 5.6M8.8 5.2l2.9 5.6`,
  schedules: "M2.5 3.5h11v10h-11zM2.5 6.7h11M5.5 2v2.5M10.5 2v2.5",
  fleet: "M2.5 2.5h11v4.5h-11zM2.5 9h11v4.5h-11zM5 4.75h.01M5 11.25h.01",
  external: "M9.5 2.5h4v4M13.5 2.5L8 8M12 10v3.5H2.5V4H6",
  done: `${RING}M5.3 8.2l1.9 1.9 3.5-3.9`,
  failed: `${RING}M5.8 5.8l4.4 4.4M10.2 5.8l-4.4 4.4`,
  spinner: "M8 1.75A6.25 6.25 0 1 1 1.75 8",
  paused: `${RING}M6.5 5.8v4.4M9.5 5.8v4.4`,
  clock: `${RING}M8 4.7V8l2.2 1.4`,
  stopped: `${RING}M3.7 12.3l8.6-8.6`,
  question: `${RING}M6.2 6.4a1.8 1.8 0 1 1 2.7 1.6c-.6.3-.9.6-.9 1.1M8 11.3h.01`,
  idle: circle(8, 8, 3),
  warning: "M8 2.2l6.3 11H1.7zM8 6.5v3M8 11.4h.01",
  info: `${RING}M8 7.5V11M8 5.2h.01`,
  check: "M3 8.5l3.2 3.2L13 4.5",
  close: "M4 4l8 8M12 4l-8 8",
  plus: "M8 3v10M3 8h10",
  minus: "M3 8h10",
  fit: "M2.5 6V2.5H6M10 2.5h3.5V6M13.5 10v3.5H10M6 13.5H2.5V10",
  right: "M6 3.5L10.5 8 6 12.5",
  left: "M10 3.5L5.5 8l4.5 4.5",
  down: "M3.5 6L8 10.5 12.5 6",
  search: `${circle(7, 7, 4.5)}M10.4 10.4L14 14`,
  play: "M4.5 2.8v10.4L13 8z",
  pause: "M5.5 3v10M10.5 3v10",
  retry: "M13.3 6A5.5 5.5 0 1 0 13.3 10M13.5 2.5V6H10",
  fork: `${circle(4.5, 12.5, 1.5)}${circle(11.5, 3.5, 1.5)}M4.5 2v9M11.5 5c0 3.5-7 2-7 6`,
  signal: "M9 1.8L3.5 9h4L7 14.2 12.5 7h-4z",
  trash: "M2.8 4.2h10.4M6 4V2.3h4V4M4.2 4.4l.6 9.3h6.4l.6-9.3",
  copy: "M5.5 5.5h8v8h-8zM10.5 3.5v-1h-8v8h1",
  download: "M8 2.5v8M4.8 7.5L8 10.7l3.2-3.2M3 13.5h10",
  edit: "M2.5 13.5l.7-3.2 7.8-7.8 2.5 2.5-7.8 7.8z",
  send: "M8 13.5v-11M3.5 7L8 2.5 12.5 7",
  tool: "M5 4.5L1.8 8 5 11.5M11 4.5L14.2 8 11 11.5M9.2 3L6.8 13",
  spark: "M8 1.8l1.6 4.6L14.2 8l-4.6 1.6L8 14.2 6.4 9.6 1.8 8l4.6-1.6z",
  theme: `${RING}M8 1.75v12.5M8 5h5.3M8 8h6M8 11h5.3`,
  leave: "M6.5 2.5h-4v11h4M6.5 8H14M11 5l3 3-3 3",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export const icon = (name) =>
  h(`svg.icon.icon-${name}`, { viewBox: "0 0 16 16", "aria-hidden": true }, h("path", { d: PATHS[name] }));
