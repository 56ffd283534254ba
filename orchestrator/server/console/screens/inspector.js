// The panel beside a run's graph or timeline: a node's attempts, and all about one of them.

import { get, path } from "../lib/api.js";
import { act, component, h } from "../lib/dom.js";
import { clipped, clock, counted, duration, now } from "../lib/format.js";
import { follow, watch } from "../lib/live.js";
import { extend, fragmentIn, messagesOf } from "../model/messages.js";
import { ENDINGS, isInner } from "../model/trace.js";
import { Messages } from "../ui/conversation.js";
import { icon } from "../ui/icons.js";
import { callout, complaint, facts, loaded, loading, pager, switcher } from "../ui/parts.js";
import { badge, mark } from "../ui/status.js";
import { Text } from "../ui/text.js";
import { attemptName } from "../ui/timeline.js";
import { changeList, Fetched, tree } from "../ui/value.js";

/**
 * @typedef {import("../model/trace.js").Attempt} Attempt
 * @typedef {{run: Api.Run, attempt: Attempt}} Looked
 */

const PAGE = 8;

/** @param {Attempt} attempt */
const hasFailed = ({ status }) => status === "failed" || status === "lost";

const Failure = component((self, /** @type {Looked} */ { run, attempt }) => {
  const page = watch(self, (signal) => get(path`runs/${run.id}/attempts`, { after: attempt.id - 1, limit: 1 }, signal));
  return () =>
    loaded(page, ({ items }) => {
      /** @type {Api.Failure} */
      const { type, message, traceback } = items[0].error;
      return h(
        "div.stack.padded",
        callout("red", "failed", [h("p.strong", type), Text({ text: message, short: 1000 })]),
        traceback && h("pre.traceback", { tabindex: 0 }, Text({ text: traceback })),
      );
    });
});

const Changes = component((self, /** @type {Looked} */ { run, attempt }) => {
  const page = watch(self, (signal) => get(path`runs/${run.id}/attempts/${attempt.id}/changes`, {}, signal));
  return () => loaded(page, changeList);
});

/** The attempt's chunks, joined as they come, and what it has emitted. */
const Streamed = component((self, /** @type {Looked} */ given) => {
  const { run, attempt } = given;
  let [text, over, version] = ["", false, run.updated];
  /** @type {import("../model/messages.js").Message} */
  const message = { role: "assistant", parts: [] };
  /** @type {Record<string, Api.Json[]>} */
  const others = { chunk: [], progress: [] };
  const query = {
    after: attempt.id,
    node: attempt.node,
    kind: ["chunk", "progress", "node_started", ...Object.keys(ENDINGS)],
  };
  const stream = follow(self, path`runs/${run.id}/events`, query, {
    version: () => version,
    enough: () => over,
    take(/** @type {Api.Event} */ { kind, task, data }) {
      if (task !== attempt.task) return;
      const token = fragmentIn(data);
      const fragments = kind === "chunk" ? messagesOf(data) : token && [token];
      if (kind === "chunk" && typeof data === "string") text += data;
      else if (fragments) for (const fragment of fragments) extend(message, fragment);
      else if (kind in others) others[kind].push(data);
      else over = true;
    },
  });
  return (props) => {
    version = props.run.updated;
    const parts = [
      text && h("div.streamed", Text({ text })),
      message.parts.length > 0 && Messages({ entries: [{ message }] }),
      others.chunk.length > 0 && [h("p.label", "Chunks"), tree(others.chunk)],
      others.progress.length > 0 && [h("p.label", "Progress"), tree(others.progress)],
    ];
    if (!parts.some(Boolean)) {
      return (
        complaint(stream.error) ??
        (stream.begun || attempt.ended === null
          ? h("p.muted.padded", "Nothing was streamed. A run keeps chunks only if it is submitted with stream.")
          : loading())
      );
    }
    const isVoid = !["running", "finished"].includes(attempt.status);
    return h(
      "div.stack.padded",
      isVoid && callout("grey", "info", "The attempt did not finish, so none of this counts."),
      parts,
    );
  };
});

const AttemptView = component((self, /** @type {Looked & {stateful: boolean}} */ _) => {
  let chosen = "";
  const choose = act(self, (/** @type {string} */ name) => {
    chosen = name;
  });
  return ({ run, attempt, stateful }) => {
    const { id, status, started } = attempt;
    const route = path`runs/${run.id}/attempts/${id}`;
    /** @type {Record<string, View>} */
    const views = {
      Error: hasFailed(attempt) && Failure({ run, attempt }),
      Input: !isInner(attempt) && Fetched({ key: "input", route: `${route}/input`, field: "value", name: "input" }),
      Output:
        status === "finished" && Fetched({ key: "output", route: `${route}/output`, field: "value", name: "output" }),
      "State change": status === "finished" && stateful && !isInner(attempt) && Changes({ run, attempt }),
      Stream: Streamed({ run, attempt }),
    };
    const names = Object.keys(views).filter((name) => views[name]);
    const shown = [chosen, "Error", "Output", "Input", "Stream"].find((name) => names.includes(name)) ?? "";
    return [
      h(
        "div.stack.padded",
        facts([
          ["Attempt", h("span.row", badge(status), !hasFailed(attempt) && attempt.note)],
          ["Queued", duration(started - attempt.queued)],
          ["Ran", duration((attempt.ended ?? now()) - started)],
          ["Started", clock(started)],
          ["Worker", attempt.worker],
        ]),
        switcher(names, shown, choose),
      ),
      views[shown],
    ];
  };
});

/** @typedef {{run: Api.Run, trace: import("../model/trace.js").Trace, graph?: Api.Graph, node: string, attempt?: Attempt, link: (place: {node?: string, attempt?: number}) => string}} Inspected */

export const Inspector = component((self, /** @type {Inspected} */ given) => {
  const pageOf = (/** @type {number} */ index) => Math.floor(Math.max(index, 0) / PAGE) * PAGE;
  /** @type {number | undefined} Undefined while the list follows the attempt that is shown. */
  let first;
  let filter = "All";
  const move = act(self, (/** @type {number} */ index) => {
    first = index;
  });
  const narrow = act(self, (/** @type {string} */ name) => {
    [filter, first] = [name, 0];
  });
  // On a narrow screen the panel is below the picture, and beside a long timeline it is far above.
  queueMicrotask(() => {
    const head = self.element.querySelector(".card-head");
    const top = head?.getBoundingClientRect().top ?? 0;
    if (top < 0 || top > innerHeight - 200) head?.scrollIntoView({ block: "center" });
  });

  return ({ run, trace, graph, node, attempt: named, link }) => {
    const all = trace.activity(node).attempts;
    const failed = all.filter(hasFailed);
    const listed = filter === "All" ? all : failed;
    // A map's newest attempt changes all the time, so there the first is shown.
    const attempt = named ?? failed.find((each) => each.latest) ?? all.at(all[0]?.items.length ? 0 : -1);
    const start = first ?? pageOf(attempt ? listed.indexOf(attempt) : 0);
    const row = (/** @type {Attempt} */ each) =>
      h(
        "a.attempt-row",
        { key: each.id, href: link({ node, attempt: each.id }), "aria-current": each === attempt },
        mark(each.status),
        h(
          "span.cut",
          attemptName(each),
          h("span.muted", hasFailed(each) ? ` ${clipped(each.note)}` : each.items.length ? "" : ` step ${each.step}`),
        ),
        h("span.muted", duration((each.ended ?? now()) - each.started)),
      );
    const stateful = Boolean(graph?.state_schema) || Boolean(attempt?.node.includes("/"));
    return h(
      "section.card.inspector",
      { "aria-label": `The node ${given.node}` },
      h(
        "header.card-head",
        h("h2.row", mark(trace.status(node, run)), h("span.id", node)),
        h("a.icon-button", { href: link({}), "aria-label": "Close the node", title: "Close" }, icon("close")),
      ),
      all.length > 1 &&
        h(
          "div.attempts",
          all.length > PAGE &&
            h(
              "div.row.apart",
              h("span.muted", counted(all.length, "attempt")),
              failed.length > 0 && switcher(["All", "Failed"], filter, narrow),
            ),
          listed.slice(start, start + PAGE).map(row),
          pager(start, PAGE, listed.length, move),
        ),
      attempt
        ? AttemptView({ key: attempt.id, run, attempt, stateful })
        : h("p.muted.padded", "No worker has begun a task of this node."),
    );
  };
});
