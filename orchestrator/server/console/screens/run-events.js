// A run's events, a page at a time. They are its audit trail: who asked for what, and who answered.

import { act, component, h } from "../lib/dom.js";
import { clipped, clock } from "../lib/format.js";
import { isObject } from "../lib/json.js";
import { empty, filterBox, pager, table } from "../ui/parts.js";

const PAGE = 100;

/** @param {Api.Event} event */
function details({ kind, data, worker }) {
  if (kind === "node_started") return `on ${worker}`;
  const pairs = Object.entries(isObject(data) ? data : {}).filter(([name, value]) => name !== "id" && value !== null);
  return pairs
    .map(([name, value]) => `${name}: ${clipped(typeof value === "string" ? value : JSON.stringify(value), 300)}`)
    .join(" · ");
}

export const Events = component((self, /** @type {{events: Api.Event[]}} */ _) => {
  let [first, sought] = [0, ""];
  const move = act(self, (/** @type {number} */ index) => {
    first = index;
  });
  const search = act(self, (/** @type {string} */ text) => {
    [sought, first] = [text, 0];
  });
  const row = (/** @type {Api.Event} */ event) =>
    h(
      "tr",
      { key: event.cursor },
      h("td.muted", `${clock(event.time)}${(event.time % 1).toFixed(6).slice(1, 5)}`),
      h("td.lead", h("code", event.kind)),
      h("td", event.node),
      h("td.muted", details(event)),
    );
  return ({ events }) => {
    const found = sought
      ? events.filter(({ kind, node }) => `${kind} ${node ?? ""}`.toLowerCase().includes(sought))
      : events;
    return h(
      "div.stack",
      h("div.toolbar", filterBox("Filter events", "Filter by kind or node", search)),
      h(
        "div.card",
        found.length
          ? table("events", ["Time", "Event", "Node", "Details"], found.slice(first, first + PAGE).map(row))
          : empty("search", "No events"),
        pager(first, PAGE, found.length, move),
      ),
    );
  };
});
