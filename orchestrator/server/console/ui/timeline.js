// A run's attempts on a time axis, by worker. Each worker has a strip for all of its attempts, and a page of rows.

import { act, component, h } from "../lib/dom.js";
import { counted, duration, now } from "../lib/format.js";
import { timeAxis } from "../model/time-axis.js";
import { empty, pager } from "./parts.js";
import { mark, statusOf } from "./status.js";

/** @typedef {import("../model/trace.js").Attempt} Attempt */

/** If a run has more attempts than this, each worker's rows come in pages. */
const ROWS = 60;
const PAGE = 10;
const BUCKETS = 240;

/** @param {number} share */
const percent = (share) => `${(100 * share).toFixed(3)}%`;

/** @param {Attempt} attempt */
export const attemptName = ({ node, items, number }) =>
  `${node}${items.map((index) => `[${index}]`).join("")}${number > 1 ? ` #${number}` : ""}`;

/** The share of a time that a round stretch takes, of which at most five fit in. @param {number} seconds */
function roundShare(seconds) {
  const unit = [86400, 3600, 60].find((size) => seconds > 2.5 * size) ?? 1;
  const power = unit * 10 ** Math.floor(Math.log10(seconds / unit / 5));
  const step = power * ([1, 2, 5].find((each) => each * power * 5 >= seconds) ?? 10);
  return seconds > 0.005 ? step / seconds : 1;
}

/** The outline of how many attempts ran at each time. @param {[number, number][]} spans From 0 to 1. */
function load(spans) {
  const busy = new Float64Array(BUCKETS);
  for (const [from, to] of spans) {
    for (let n = Math.floor(from * BUCKETS); n < Math.min(to * BUCKETS, BUCKETS); n++) {
      busy[n] += Math.min(to * BUCKETS, n + 1) - Math.max(from * BUCKETS, n);
    }
  }
  const most = Math.max(1e-9, ...busy);
  const steps = Array.from(busy, (count) => `V${(1 - count / most).toFixed(2)}h1`);
  return h(
    "svg.load",
    { viewBox: `0 0 ${BUCKETS} 1`, preserveAspectRatio: "none", "aria-hidden": true },
    h("path", { d: `M0 1${steps.join("")}V1z` }),
  );
}

export const Timeline = component(
  (self, /** @type {{attempts: Attempt[], chosen?: number, link: (place: {attempt: number}) => string}} */ _) => {
    /** The first row that is shown of each worker. @type {Map<string, number>} */
    const pages = new Map();
    return ({ attempts, chosen, link }) => {
      if (!attempts.length) return empty("clock", "No attempts yet", "They appear here as workers begin them.");
      const time = now();
      const endOf = (/** @type {Attempt} */ each) => each.ended ?? Math.max(time, each.started);
      const { at, timeAt, start, gaps } = timeAxis(attempts.map((each) => [each.queued, endOf(each)]));
      const between = (/** @type {number} */ from, /** @type {number} */ to) => ({
        left: percent(at(from)),
        width: percent(at(to) - at(from)),
      });
      const workers = [...Map.groupBy(attempts, (each) => each.worker)].sort(([one], [other]) =>
        one.localeCompare(other),
      );
      const size = attempts.length > ROWS ? PAGE : ROWS;

      /** @param {Attempt} each */
      function row(each) {
        const [queued, ran] = [duration(each.started - each.queued), duration(endOf(each) - each.started)];
        return h(
          "a.lane",
          {
            key: each.id,
            href: link({ attempt: each.id }),
            "aria-current": each.id === chosen,
            title: `Queued for ${queued}, ran for ${ran}`,
          },
          h("span.lane-name", mark(each.status), h("span.cut", attemptName(each))),
          h(
            "span.track",
            h("i.queued", { style: between(each.queued, each.started) }),
            h("i.ran", { "data-tone": statusOf(each.status).tone, style: between(each.started, endOf(each)) }),
          ),
          h("span.lane-time.muted", queued),
          h("span.lane-time", ran),
        );
      }

      const step = gaps.length ? 0.25 : roundShare(timeAt(1) - start);
      const ticks = Array.from({ length: Math.ceil(0.94 / step) }, (_, n) => n * step).map((share) =>
        h("span.tick", { style: { left: percent(share) } }, share ? duration(timeAt(share) - start + 1e-5) : "0"),
      );
      const breaks = gaps.map(({ from, to }) =>
        h("i.gap", { style: between(from, to), title: `Nothing ran for ${duration(to - from)}` }),
      );
      return h(
        "div.timeline",
        { style: { "--tick": percent(step) } },
        h(
          "div.lane.axis",
          h("span.lane-name", "Attempt"),
          h("span.track", ticks),
          h("span.lane-time", h("i.queued"), "Queued"),
          h("span.lane-time", "Ran"),
        ),
        workers.map(([worker, own]) => {
          const first = pages.get(worker) ?? 0;
          return h(
            "section.worker",
            { key: worker, "aria-label": worker },
            h(
              "div.lane.worker-head",
              h("span.lane-name", h("span.cut.strong", { title: worker }, worker)),
              h("span.track", load(own.map((each) => [at(each.started), at(endOf(each))])), breaks),
              h("span.lane-count.muted", counted(own.length, "attempt")),
            ),
            own.slice(first, first + size).map(row),
            pager(
              first,
              size,
              own.length,
              act(self, (index) => pages.set(worker, index)),
            ),
          );
        }),
        gaps.length > 0 &&
          h(
            "p.muted.padded",
            `Drawn short, since nothing ran: ${gaps.map(({ from, to }) => duration(to - from)).join(", ")}.`,
          ),
      );
    };
  },
);
