// The graphs, and one graph with its picture, its newest runs and the form that starts one.

import { get, getAll, path } from "../lib/api.js";
import { act, component, h } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { watch } from "../lib/live.js";
import { go, to, toGraph, toThread } from "../lib/router.js";
import { may } from "../lib/session.js";
import { sender, submitButton } from "../ui/dialog.js";
import { GraphView, thumbnail } from "../ui/graph.js";
import { icon } from "../ui/icons.js";
import { button, callout, card, complaint, empty, filterBox, heading, loaded, pager } from "../ui/parts.js";
import { runTable } from "../ui/run-table.js";
import { randomId, startForm } from "../ui/start-run.js";
import { badge } from "../ui/status.js";

const PAGE = 24;

/** @param {Api.Graph} graph */
const lacking = ({ coordinators, workers }) => (!coordinators ? "coordinator" : !workers ? "worker" : "");

/** @param {Api.Graph} graph */
const size = ({ nodes, workers }) =>
  `${counted(nodes.filter((node) => !node.path.includes("/")).length, "node")} · ${counted(workers, "worker")}`;

const Tile = component((_self, /** @type {{graph: Api.Graph}} */ given) => {
  const picture = thumbnail(given.graph);
  return ({ graph }) =>
    h(
      "a.card.tile",
      { href: toGraph(graph.name) },
      picture,
      h(
        "div.tile-text",
        h("h2.cut", graph.name),
        h("span.muted", size(graph)),
        lacking(graph) && badge("undeclared", `No ${lacking(graph)}`),
      ),
    );
});

export const Graphs = component((self) => {
  /** @type {import("../lib/live.js").Watched<Api.Graph[]>} */
  const graphs = watch(self, (signal) => getAll("graphs", signal), 10);
  let [first, sought] = [0, ""];
  const move = act(self, (/** @type {number} */ index) => {
    first = index;
  });
  const search = act(self, (/** @type {string} */ text) => {
    [sought, first] = [text, 0];
  });
  return () => [
    heading("Graphs", {
      actions: filterBox("Filter graphs", "Filter by name", search),
    }),
    loaded(graphs, (all) => {
      const found = all.filter((graph) => graph.name.toLowerCase().includes(sought));
      if (!found.length)
        return h(
          "div.card",
          all.length
            ? empty("search", "No graph has such a name")
            : empty(
                "graphs",
                "No graphs yet",
                "They appear when a coordinator starts: orchestrator coordinator -A MODULE",
              ),
        );
      return [
        h(
          "div.tiles",
          found.slice(first, first + PAGE).map((graph) => Tile({ key: graph.name, graph })),
        ),
        pager(first, PAGE, found.length, move),
      ];
    }),
  ];
});

const Start = component((self, /** @type {{graph: Api.Graph}} */ { graph }) => {
  const [sending, form] = [sender(self), startForm(self, graph)];
  const onsubmit = sending.submit(form.action);
  return () =>
    h(
      "form.stack.padded",
      { onsubmit },
      form.view(),
      complaint(sending.error),
      h("div", submitButton([icon("play"), "Start run"], sending.busy)),
    );
});

export const Graph = component((self, /** @type {{name: string}} */ { name }) => {
  /** @type {import("../lib/live.js").Watched<Api.Graph>} */
  const graph = watch(self, (signal) => get(path`graphs/${name}`, {}, signal), 10);
  const runs = watch(self, (signal) => get("runs", { graph: name, limit: 5 }, signal), 3);
  return () => {
    const chats = may("submit") && graph.data?.state_schema?.properties?.messages;
    const actions = chats && button("New conversation", () => go(toThread(name, randomId())), { shape: "threads" });
    return [
      heading(name, { trail: [["Graphs", to("graphs")]], about: graph.data && size(graph.data), actions }),
      loaded(graph, (data) => [
        lacking(data) && callout("amber", "warning", `No live ${lacking(data)} has this graph, so its runs will wait.`),
        h(
          "div.split",
          { "data-whole": !may("submit") },
          h("div.card.picture", GraphView({ key: JSON.stringify([data.nodes, data.edges]), graph: data })),
          may("submit") && card("Start a run", Start({ key: JSON.stringify(data.input_schema), graph: data })),
        ),
        card(
          "Newest runs",
          loaded(runs, ({ items }) => (items.length ? runTable(items) : empty("runs", "No runs yet"))),
          h("a.link", { href: to("runs", { graph: name }) }, "Show all"),
        ),
      ]),
    ];
  };
});
