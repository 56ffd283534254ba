// Every status has a word, a shape and a colour, so that none rests on colour alone.

import { h } from "../lib/dom.js";
import { icon } from "./icons.js";

/** Those of runs, nodes, attempts and schedules. @type {Record<string, [string, import("./icons.js").IconName, string]>} */
const STATUSES = {
  pending: ["Pending", "clock", "grey"],
  running: ["Running", "spinner", "blue"],
  paused: ["Paused", "paused", "amber"],
  succeeded: ["Succeeded", "done", "green"],
  failed: ["Failed", "failed", "red"],
  cancelled: ["Cancelled", "stopped", "grey"],
  idle: ["Not run", "idle", "grey"],
  queued: ["Queued", "clock", "grey"],
  asking: ["Needs an answer", "question", "amber"],
  waiting: ["Waiting", "clock", "amber"],
  finished: ["Finished", "done", "green"],
  partial: ["Some failed", "warning", "amber"],
  stopped: ["Stopped", "stopped", "grey"],
  asked: ["Asked", "question", "amber"],
  waited: ["Waited", "clock", "amber"],
  lost: ["Worker lost", "warning", "red"],
  retracted: ["Retracted", "stopped", "grey"],
  "put off": ["Put off", "clock", "grey"],
  active: ["Active", "done", "green"],
  undeclared: ["Undeclared", "warning", "amber"],
};

/** @param {string} status */
export function statusOf(status) {
  const [label, shape, tone] = Object.hasOwn(STATUSES, status) ? STATUSES[status] : [status, STATUSES.idle[1], "grey"];
  return { label, shape, tone };
}

/** @param {string} status @param {string} [text] */
export function badge(status, text) {
  const { label, shape, tone } = statusOf(status);
  return h("span.badge", { "data-tone": tone }, icon(shape), text ?? label);
}

/** Only the shape, with the word for screen readers and as a tooltip. @param {string} status */
export function mark(status) {
  const { label, shape, tone } = statusOf(status);
  return h("span.mark", { "data-tone": tone, role: "img", "aria-label": label, title: label }, icon(shape));
}
