// Threads: those that had a turn lately, or all of one graph.

import { get, path } from "../lib/api.js";
import { component, h, withText } from "../lib/dom.js";
import { clipped, number } from "../lib/format.js";
import { watch } from "../lib/live.js";
import { amended, go, toThread } from "../lib/router.js";
import { may, seesAll } from "../lib/session.js";
import { scan } from "../model/runs.js";
import { GraphChoice } from "../ui/graph-choice.js";
import { button, empty, heading, loaded, pageLinks, table, when } from "../ui/parts.js";
import { randomId } from "../ui/start-run.js";
import { badge } from "../ui/status.js";

/** @typedef {{query: Record<string, string>}} Place */

const PAGE = 100;

/** @param {string} graph @param {string} thread @param {string | null} tenant */
const lead = (graph, thread, tenant) =>
  h("td.lead", h("a.row-link.id", { href: toThread(graph, thread, tenant) }, clipped(thread)));

const Recent = component((self, /** @type {Place} */ { query: { tenant } }) => {
  const filter = { query: { tenant }, keep: (/** @type {Api.Run} */ run) => run.thread !== null };
  const found = watch(self, (signal) => scan(filter, { want: 1000, read: 1000, signal }), 5);
  const row = (/** @type {[string, Api.Run[]]} */ [key, [run]]) =>
    h(
      "tr",
      { key },
      lead(run.graph, run.thread ?? "", run.tenant),
      h("td", run.graph, run.tenant !== null && h("span.muted", ` of ${run.tenant}`)),
      h("td", badge(run.status)),
      h("td.muted", when(run.updated)),
    );
  return () => {
    const threads = [
      ...Map.groupBy(found.data?.runs ?? [], (run) => JSON.stringify([run.tenant, run.graph, run.thread])),
    ];
    const none = empty("threads", "No recent threads", "Choose a graph to see all of its threads, or to begin one.");
    return [
      h(
        "div.card",
        loaded(found, () =>
          threads.length
            ? table("threads", ["Thread", "Graph", "Last turn", "Active"], threads.slice(0, PAGE).map(row))
            : none,
        ),
      ),
      (found.data?.next || threads.length > PAGE) &&
        h(
          "p.muted",
          `These are the latest threads among the newest ${number(found.data?.read ?? 0)} runs. Choose a graph to see all of its threads.`,
        ),
    ];
  };
});

const OfGraph = component((self, /** @type {Place} */ { query: { graph, tenant, after } }) => {
  /** @type {import("../lib/live.js").Watched<Api.Page<string>>} */
  const page = watch(self, (signal) => get(path`graphs/${graph}/threads`, { tenant, after, limit: PAGE }, signal), 5);
  const row = (/** @type {string} */ thread) => h("tr", { key: thread }, lead(graph, thread, tenant));
  return () => [
    h(
      "div.card",
      loaded(page, ({ items }) =>
        items.length ? table("threads", ["Thread"], items.map(row)) : empty("threads", `${graph} has no threads`),
      ),
    ),
    pageLinks(after, page.data?.next),
  ];
});

export const Threads = component((_self, /** @type {Place} */ _) => ({ query }) => {
  const { graph = "", tenant = "" } = query;
  const begin = () => go(toThread(graph, randomId(), tenant));
  return [
    heading("Threads", {
      about: "A thread is a series of runs that share a state, such as a conversation.",
      actions: graph && may("submit") && button("New thread", begin, { look: "primary", shape: "plus" }),
    }),
    h(
      "div.toolbar",
      GraphChoice({
        chosen: graph,
        none: "Recent, of all graphs",
        choose: (name) => go(amended({ graph: name, after: null })),
      }),
      seesAll() &&
        h("input", {
          "aria-label": "Tenant",
          placeholder: "Tenant",
          value: tenant,
          onchange: withText((name) => go(amended({ tenant: name.trim(), after: null }))),
        }),
    ),
    (graph ? OfGraph : Recent)({ key: JSON.stringify(query), query }),
  ];
});
