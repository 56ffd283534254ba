// The list of runs. Its filters and its page are in the URL.

import { get, path } from "../lib/api.js";
import { act, component, h, withText } from "../lib/dom.js";
import { counted, number } from "../lib/format.js";
import { watch } from "../lib/live.js";
import { amended, go, here, to, toRun } from "../lib/router.js";
import { may, seesAll } from "../lib/session.js";
import { AGES, filterOf, scan, UNFINISHED } from "../model/runs.js";
import { GraphChoice } from "../ui/graph-choice.js";
import { icon } from "../ui/icons.js";
import { button, callout, empty, heading, iconButton, loaded, select, tabs } from "../ui/parts.js";
import { runTable } from "../ui/run-table.js";
import { badge, statusOf } from "../ui/status.js";
import { applies, onChosen, onMatching } from "./bulk.js";
import { Causes } from "./causes.js";

/** @typedef {{query: Record<string, string>}} Place */

const PAGE = 50;
const SEARCHED = 5000;
const STATUSES = ["running", "paused", "failed", "succeeded", "pending", "cancelled"];

/** @param {Api.Query} changes @param {boolean} [replace] */
const refilter = (changes, replace) => go(amended({ ...changes, after: null }), replace);

/** The server counts by status and graph only, so other filters have no counts. */
const StatusTabs = component((self, /** @type {Place & {counting: boolean}} */ given) => {
  const counts = given.counting
    ? watch(self, (signal) => get("counts", { graph: given.query.graph }, signal), 2)
    : undefined;
  return ({ query }) => {
    /** @type {Record<string, number> | undefined} */
    const found = counts?.data;
    const tab = (/** @type {string} */ status) => {
      const count = found && (status ? found[status] : Object.values(found).reduce((sum, each) => sum + each));
      const tone = count && status ? statusOf(status).tone : "grey";
      const label = [
        status ? statusOf(status).label : "All",
        count !== undefined && h("span.count", { "data-tone": tone }, number(count)),
      ];
      return { label, href: amended({ status, after: null, cause: null }), current: status === (query.status ?? "") };
    };
    return tabs("Status", ["", ...STATUSES].map(tab));
  };
});

const Search = component((self, /** @type {{q: string}} */ given) => {
  let [text, inUrl, timer] = [given.q, given.q, 0];
  const apply = () => {
    clearTimeout(timer);
    inUrl = text;
    refilter({ q: text }, true);
  };
  const oninput = withText((typed) => {
    text = typed;
    clearTimeout(timer);
    timer = setTimeout(apply, 350);
    self.redraw();
  });
  /** @param {KeyboardEvent} event */
  function focus(event) {
    if (event.key !== "/" || /** @type {Element} */ (event.target).closest("input, textarea, select, dialog")) return;
    event.preventDefault();
    self.element.querySelector("input")?.focus();
  }
  addEventListener("keydown", focus, { signal: self.signal });
  self.signal.addEventListener("abort", () => clearTimeout(timer));
  return () => {
    const { q = "" } = here().query;
    if (q !== inUrl) [text, inUrl] = [q, q];
    const placeholder = `Search ids and errors, or label=value${seesAll() ? ", tenant:name" : ""}`;
    return h(
      "label.search",
      icon("search"),
      h("input", { type: "search", "aria-label": "Search runs", placeholder, value: text, oninput, onchange: apply }),
      h("kbd", { "aria-hidden": true }, "/"),
    );
  };
});

/** A search reads only so many runs, but a whole id is found however old its run is. */
const ById = component((self, /** @type {{id: string, tenant: Api.Query[string]}} */ { id, tenant }) => {
  /** @type {import("../lib/live.js").Watched<Api.Run>} */
  const run = watch(self, (signal) => get(path`runs/${id}`, { tenant }, signal));
  return () =>
    run.data &&
    callout(
      "blue",
      "info",
      ["An older run has this id: ", h("a.link", { href: toRun(run.data.id) }, run.data.id)],
      badge(run.data.status),
    );
});

const List = component((self, /** @type {Place} */ { query }) => {
  const { keep, words, query: asked } = filterOf(query);
  const page = watch(
    self,
    (signal) => scan(filterOf(query), { want: PAGE, read: SEARCHED, after: query.after, signal }),
    keep ? 10 : 2,
  );
  /** @type {Set<string>} */
  const chosen = new Set();
  /** While runs are selected the rows stay, or new runs would push them from under the pointer and off the page. */
  let shown = page.data;
  const choose = act(self, (/** @type {string[]} */ ids, /** @type {boolean} */ on) => {
    for (const id of ids) chosen[on ? "add" : "delete"](id);
  });
  const verbs = /** @type {const} */ (["retry", "cancel"]).filter(may);

  /** @param {Api.Run[]} runs */
  function bulkBar(runs) {
    const picked = runs.filter((run) => chosen.has(run.id));
    const clear = () => choose([...chosen], false);
    const buttons = verbs.map((verb) => {
      const able = picked.filter((run) => applies(verb, run));
      const label = `${verb === "retry" ? "Retry" : "Cancel"} ${number(able.length)}`;
      return button(label, () => onChosen(verb, able, clear), {
        key: verb,
        shape: verb === "retry" ? verb : "stopped",
        disabled: !able.length,
      });
    });
    return (
      picked.length > 0 &&
      h(
        "div.bulk",
        { role: "group", "aria-label": "Selected runs" },
        h("span.strong", `${number(picked.length)} selected`),
        h("span.muted", "The list is on hold"),
        buttons,
        iconButton("close", "Clear the selection", clear),
      )
    );
  }

  const filtered = ["q", "graph", "status", "age", "cause", "after"].some((name) => query[name]);
  const nothing = filtered
    ? empty("search", "No runs match", null, h("a.button", { href: to("runs") }, "Clear the filters"))
    : empty(
        "runs",
        "No runs yet",
        "They appear here as soon as they are submitted.",
        may("submit") && h("a.button", { href: to("graphs") }, "Choose a graph to run"),
      );
  return () => {
    if (!chosen.size) shown = page.data;
    const { runs: rows = [], read = 0, next = null } = shown ?? {};
    const fresh = new Map(page.data?.runs.map((run) => [run.id, run]));
    const runs = rows.map((run) => fresh.get(run.id) ?? run);
    const which = query.after ? "older" : "newest";
    const scope = keep
      ? next
        ? `Searched the ${number(read)} ${which} runs.`
        : `Searched ${query.after ? "the last" : "all"} ${counted(read, "run")}.`
      : "";
    const lookUp = next && words.length === 1 && !/^\.+$/.test(words[0]) && !runs.some((run) => run.id === words[0]);
    return [
      lookUp && ById({ id: words[0], tenant: asked.tenant }),
      h(
        "div.card",
        loaded(page, () => (runs.length ? runTable(runs, verbs.length ? { chosen, choose } : undefined) : nothing)),
      ),
      h(
        "footer.row.apart",
        h("span.muted", { role: "status" }, scope),
        h(
          "div.row",
          query.after && h("a.button", { href: amended({ after: null }) }, "Newest"),
          next &&
            h("a.button", { href: amended({ after: next }) }, keep ? "Search older runs" : "Older", icon("right")),
        ),
      ),
      bulkBar(runs),
    ];
  };
});

export const Runs = component((_self, /** @type {Place} */ _) => ({ query }) => {
  const { q = "", status, graph = "", age = "", cause } = query;
  const counting = seesAll() && !q && !age;
  const ages = [["", "Any time"], ...Object.entries(AGES).map(([name, [label]]) => [name, label])];
  return [
    heading("Runs", {
      actions:
        may("submit") &&
        h(
          "a.button",
          { href: graph ? to(path`graphs/${graph}`) : to("graphs"), "data-look": "primary" },
          icon("play"),
          "Start a run",
        ),
    }),
    StatusTabs({ key: `${counting} ${graph}`, query, counting }),
    h(
      "div.toolbar",
      Search({ q }),
      GraphChoice({ chosen: graph, none: "All graphs", choose: (name) => refilter({ graph: name, cause: null }) }),
      select("Created", ages, age, (chosen) => refilter({ age: chosen })),
      may("retry") &&
        ["failed", "cancelled"].includes(status) &&
        button("Retry all…", () => onMatching("retry", query), { shape: "retry" }),
      may("cancel") &&
        UNFINISHED.includes(status) &&
        button("Cancel all…", () => onMatching("cancel", query), { shape: "stopped" }),
    ),
    (status === "failed" || cause) && Causes({ key: JSON.stringify([q, graph, age]), query }),
    List({ key: JSON.stringify(query), query }),
  ];
});
