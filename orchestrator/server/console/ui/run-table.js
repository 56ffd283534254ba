// Runs as the rows of a table.

import { h } from "../lib/dom.js";
import { clipped, duration, number } from "../lib/format.js";
import { to, toRun } from "../lib/router.js";
import { describeWait, searchTerm, took } from "../model/runs.js";
import { meter, table, unseen, when } from "./parts.js";
import { badge } from "./status.js";

/** Each label leads to the runs that have it. @param {Api.Run} run @param {number} most */
export const labelChips = ({ labels }, most = Infinity) =>
  Object.entries(labels)
    .slice(0, most)
    .map((pair) =>
      h("a.chip", { href: to("runs", { q: searchTerm(pair.join("=")) }) }, h("span.cut", clipped(pair.join("="), 60))),
    );

/** @param {NonNullable<Api.Run["progress"]>} progress */
export const itemProgress = ({ total, succeeded, failed }) =>
  h(
    "span.row",
    meter(total, [
      ["green", succeeded],
      ["red", failed],
    ]),
    `${number(succeeded)} of ${number(total)}${failed ? `, ${number(failed)} failed` : ""}`,
  );

/** The one thing that is most worth knowing about a run. @param {Api.Run} run */
function detail({ status, error, waiting, progress, thread }) {
  if (status === "failed" && error) return [h("span.wrong", error.type), ` ${clipped(error.message)}`];
  if (waiting.length) return `Waiting for ${describeWait(waiting[0])}`;
  if (status === "paused") return "Waiting for a person";
  if (thread !== null) return `Thread ${clipped(thread)}`;
  return progress && itemProgress(progress);
}

/** @param {Api.Run[]} runs @param {{chosen: Set<string>, choose: (ids: string[], on: boolean) => void}} [selection] */
export function runTable(runs, selection) {
  /** @param {string} label @param {string[]} ids */
  function box(label, ids) {
    const count = ids.filter((id) => selection?.chosen.has(id)).length;
    const checked = count === ids.length;
    const onchange = () => selection?.choose(ids, !checked);
    return h(
      "label.tick-box",
      h("input", { type: "checkbox", checked, indeterminate: count > 0 && !checked, onchange }),
      unseen(label),
    );
  }
  const rows = runs.map((run) =>
    h(
      "tr",
      { key: run.id, "data-chosen": selection?.chosen.has(run.id) },
      selection && h("td.pick", box(`Select ${run.id}`, [run.id])),
      h("td.state", badge(run.status)),
      h("td.lead", h("a.row-link.id", { href: toRun(run.id), title: run.id }, run.id)),
      h("td.of-graph", run.graph),
      h("td.detail", h("div.row", h("span.cut", detail(run)), labelChips(run, 2))),
      h("td.started", when(run.created)),
      h("td.figure", duration(took(run))),
    ),
  );
  const columns = ["Status", "Run", "Graph", "Detail", "Created", "Took"];
  return table(
    selection ? "runs.pickable" : "runs",
    selection
      ? [
          box(
            "Select all",
            runs.map((run) => run.id),
          ),
          ...columns,
        ]
      : columns,
    rows,
  );
}
