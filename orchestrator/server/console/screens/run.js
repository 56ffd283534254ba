// One run: what it waits for, and its graph, timeline, conversation, steps and events.

import { ApiError, get, path } from "../lib/api.js";
import { component, h } from "../lib/dom.js";
import { clipped, counted, duration, spending } from "../lib/format.js";
import { follow, watch } from "../lib/live.js";
import { amended, here, to, toGraph, toRun, toThread } from "../lib/router.js";
import { describeWait, isOver, searchTerm, took } from "../model/runs.js";
import { KINDS, Trace } from "../model/trace.js";
import { GraphView } from "../ui/graph.js";
import { callout, card, complaint, copyButton, empty, facts, heading, loaded, tabs, when } from "../ui/parts.js";
import { Questions } from "../ui/questions.js";
import { itemProgress, labelChips } from "../ui/run-table.js";
import { badge } from "../ui/status.js";
import { Text } from "../ui/text.js";
import { Timeline } from "../ui/timeline.js";
import { Turn } from "../ui/turn.js";
import { Fetched } from "../ui/value.js";
import { Inspector } from "./inspector.js";
import { runActions } from "./run-actions.js";
import { Events } from "./run-events.js";
import { Steps } from "./run-steps.js";

/** @typedef {{query: Record<string, string>}} Place */

const TRAIL = /** @type {[string, string][]} */ ([["Runs", to("runs")]]);
const NONE = { items: [], next: null };

/** @param {{node?: string, attempt?: number, tab?: string}} place */
const link = (place) => amended({ node: null, attempt: null, ...place });

/** @param {Api.Run} run @param {Api.Usage | undefined} usage */
const factsOf = (run, usage) =>
  facts([
    ["Graph", h("a.link", { href: toGraph(run.graph) }, run.graph)],
    ["Created", when(run.created)],
    [isOver(run) ? "Took" : "So far", duration(took(run))],
    run.tenant !== null && [
      "Tenant",
      h("a.link", { href: to("runs", { q: searchTerm(`tenant:${run.tenant}`) }) }, run.tenant),
    ],
    run.thread !== null && [
      "Thread",
      h("a.link", { href: toThread(run.graph, run.thread, run.tenant) }, clipped(run.thread, 60)),
    ],
    run.parent !== null && ["Started from", h("a.link", { href: toRun(run.parent) }, run.parent)],
    run.progress && !usage?.calls && ["Items", itemProgress(run.progress)],
    usage?.calls ? [counted(usage.calls, "model call"), spending(usage)] : null,
    Object.keys(run.labels).length > 0 && ["Labels", h("span.row", labelChips(run))],
  ]);

/** Why the run has failed, or what it waits for. @param {Api.Run} run @param {Trace} trace @param {number} questions @param {string[]} obstacles */
function situation(run, trace, questions, obstacles) {
  if (run.status === "failed" && run.error) {
    const { type, message, node } = run.error;
    const culprit = trace.activity(node ?? "").attempts.findLast((each) => ["failed", "lost"].includes(each.status));
    const show =
      node && culprit && h("a.button", { href: link({ attempt: culprit.id, tab: "graph" }) }, "Show the attempt");
    return callout(
      "red",
      "failed",
      [h("p.strong", type, node && ` in ${node}`), Text({ text: message, short: 400 })],
      show,
    );
  }
  if (run.status === "cancelled") {
    const by = trace.events.findLast(({ kind, data }) => kind === "requested" && data.action === "cancel")?.data.by;
    return by && callout("grey", "stopped", `Cancelled by ${by}.`);
  }
  if (isOver(run)) return null;
  const reasons = [
    ...(questions ? [questions > 1 ? "answers to its questions" : "an answer to its question"] : []),
    ...run.waiting.map(describeWait),
    ...obstacles,
  ];
  const shown = reasons.slice(0, 6).join("; ") + (reasons.length > 6 ? "; and more" : "");
  const { node, attempt, tab = "graph" } = here().query;
  const hidden = tab === "graph" ? node || attempt : tab !== "conversation";
  const answer = questions > 0 && hidden && h("a.button", { href: link({ tab: "graph" }) }, "Show the question");
  return callout(
    run.status === "paused" ? "amber" : "blue",
    "clock",
    [h("span.strong", "Waiting for "), shown || "its next step"],
    answer,
  );
}

const Body = component((self, /** @type {Place & {run: Api.Run, refresh: () => unknown}} */ given) => {
  let { run } = given;
  const [route, trace] = [path`runs/${run.id}`, new Trace()];
  const untilOver = () => (isOver(run) ? Infinity : 2);
  /** @type {(name: string) => (signal: AbortSignal) => Promise<Api.Json>} */
  const whileLive = (name) => async (signal) => (isOver(run) ? NONE : get(`${route}/${name}`, {}, signal));
  const questions = watch(self, whileLive("interrupts"), untilOver);
  const obstacles = watch(self, whileLive("obstacles"), untilOver);
  const usage = watch(self, (signal) => get(`${route}/usage`, {}, signal), untilOver);
  /** @type {import("../lib/live.js").Watched<Api.Graph>} */
  const graph = watch(self, (signal) => get(path`graphs/${run.graph}`, {}, signal));
  const stream = follow(
    self,
    `${route}/events`,
    { kind: KINDS },
    {
      version: () => run.updated,
      take(event) {
        trace.take(event);
        if (event.kind.startsWith("run_") && event.time > run.updated) given.refresh();
      },
    },
  );

  const overview = () => [
    Questions({ questions }),
    run.status === "succeeded" &&
      card("Result", Fetched({ key: "result", route: `${route}/result`, field: "result", name: "result" })),
    h("div", { key: "input" }, card("Input", Fetched({ route: `${route}/input`, field: "value", name: "input" }))),
  ];

  return ({ query, ...props }) => {
    if (props.run.status !== run.status)
      queueMicrotask(() => [questions, obstacles, usage].map((each) => each.refresh()));
    run = props.run;
    const talks = usage.data?.calls > 0 || Boolean(graph.data?.state_schema?.properties?.messages);
    const names = [
      "Graph",
      "Timeline",
      ...(talks || query.tab === "conversation" ? ["Conversation"] : []),
      "Steps",
      "Events",
    ];
    const tab = names.find((name) => name.toLowerCase() === query.tab) ?? "Graph";
    const attempt = trace.attempts.get(Number(query.attempt));
    const node = query.node ?? attempt?.node;
    const inspector =
      node !== undefined && Inspector({ key: node, run, trace, graph: graph.data, node, attempt, link });
    const gone = graph.error instanceof ApiError && graph.error.status === 404;
    const picture =
      gone || graph.data?.nodes.length === 0
        ? empty(
            "graphs",
            "This graph has no picture",
            "No coordinator has described it. The timeline has the run's attempts.",
          )
        : loaded(graph, (data) => GraphView({ graph: data, live: { trace, run, node, attempt: attempt?.id, link } }));
    /** @type {Record<string, () => View>} */
    const views = {
      Graph: () => h("div.split", h("div.card.picture", picture), h("div.stack", inspector || overview())),
      Timeline: () =>
        h(
          "div.split",
          { "data-whole": !inspector },
          h("div.card", Timeline({ attempts: trace.activity("").attempts, chosen: attempt?.id, link })),
          inspector && h("div.stack", inspector),
        ),
      Conversation: () => h("div.card.chat", Turn({ run, refresh: given.refresh })),
      Steps: () => Steps({ run, step: query.step }),
      Events: () => Events({ events: trace.events }),
    };
    return [
      heading(h("span.id", run.id), {
        trail: TRAIL,
        beside: [badge(run.status), copyButton("Copy the run's id", () => run.id)],
        actions: runActions(run, questions.data?.items.length),
      }),
      factsOf(run, usage.data),
      situation(run, trace, questions.data?.items.length ?? 0, obstacles.data?.items ?? []),
      complaint(stream.error),
      tabs(
        "Views of the run",
        names.map((label) => ({ label, href: amended({ tab: label.toLowerCase() }), current: label === tab })),
      ),
      h("div", { key: tab }, views[tab]()),
    ];
  };
});

export const Run = component((self, /** @type {Place & {id: string}} */ { id }) => {
  /** @type {import("../lib/live.js").Watched<Api.Run>} */
  const run = watch(
    self,
    (signal) => get(path`runs/${id}`, {}, signal),
    (found) => (isOver(found) ? 5 : 1),
  );
  return ({ query }) =>
    run.data
      ? Body({ key: run.data.created, run: run.data, refresh: run.refresh, query })
      : [
          heading(h("span.id", id), { trail: TRAIL }),
          h(
            "div.card",
            loaded(run, () => null),
          ),
        ];
});
