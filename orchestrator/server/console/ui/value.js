// Shows a value of any size: as a tree that draws only its open parts, or as the conversation that it holds.

import { getValue } from "../lib/api.js";
import { act, component, h } from "../lib/dom.js";
import { clipped, counted, number } from "../lib/format.js";
import { isContainer, pretty } from "../lib/json.js";
import { watch } from "../lib/live.js";
import { messagesOf } from "../model/messages.js";
import { Messages } from "./conversation.js";
import { icon } from "./icons.js";
import { copyButton, download, iconButton, loaded, pager, switcher } from "./parts.js";
import { Text } from "./text.js";

const PAGE = 50;
const OPEN_ROWS = 40;

/** @param {Api.Json} value */
const sizeOf = (value) => (Array.isArray(value) ? value.length : Object.keys(value).length);

/** @param {Api.Json} value */
function scalar(value) {
  if (typeof value === "string") return h("span.json-text", value ? Text({ text: value, short: 300 }) : '""');
  return h("span.json-literal", JSON.stringify(value));
}

/** @param {Api.Json} value */
const outline = (value) =>
  Array.isArray(value)
    ? counted(value.length, "item")
    : `{ ${clipped(Object.keys(value).slice(0, 8).join(", "), 60)} }`;

/** `rows` is how many rows it may open by itself. @type {(props: {key?: unknown, name?: string, value: Api.Json, rows: number}) => Sketch} */
const Branch = component((self, /** @type {{name?: string, value: Api.Json, rows: number}} */ given) => {
  let [open, first] = [given.name === undefined || sizeOf(given.value) <= given.rows, 0];
  const toggle = act(self, () => {
    open = !open;
  });
  const move = act(self, (/** @type {number} */ index) => {
    first = index;
  });
  return ({ name, value, rows }) => {
    const head =
      name !== undefined &&
      h(
        "button.json-toggle",
        { type: "button", "aria-expanded": open, onclick: toggle },
        icon("right"),
        h("span.json-key", clipped(name)),
        h("span.muted", outline(value)),
      );
    if (!open) return head;
    const names = Array.isArray(value) ? null : Object.keys(value);
    const size = names?.length ?? value.length;
    if (first >= size) first = 0;
    const shown = Array.from(
      { length: Math.min(PAGE, size - first) },
      (_, n) => names?.[first + n] ?? String(first + n),
    );
    const each = (rows - size) / shown.filter((key) => isContainer(value[key])).length;
    return [
      head,
      h(
        "ul.json-list",
        shown.map((key) => h("li", { key }, row(key, value[key], each))),
      ),
      pager(first, PAGE, size, move),
    ];
  };
});

/** @type {(name: string | undefined, value: Api.Json, rows: number) => View} */
function row(name, value, rows) {
  if (isContainer(value) && sizeOf(value)) return Branch({ name, value, rows });
  return h("div.json-row", name !== undefined && h("span.json-key", clipped(name)), scalar(value));
}

/** @param {Api.Json} value */
export const tree = (value) => h("div.json", row(undefined, value, OPEN_ROWS));

/** A tree with buttons, to copy or save the value and to read it as a conversation. */
export const Value = component((self, /** @type {{value: Api.Json, name: string}} */ _) => {
  let chosen = "Messages";
  let read = { value: /** @type {unknown} */ (undefined), messages: messagesOf(null) };
  const choose = act(self, (/** @type {string} */ view) => {
    chosen = view;
  });
  return ({ value, name }) => {
    if (read.value !== value) read = { value, messages: messagesOf(value) };
    const { messages } = read;
    const save = () => download(new Blob([pretty(value)], { type: "application/json" }), `${name}.json`);
    return h(
      "div.value",
      h(
        "div.value-tools",
        { "data-floating": !messages },
        messages && switcher(["Messages", "JSON"], chosen, choose),
        copyButton(`Copy the ${name}`, () => pretty(value)),
        iconButton("download", `Download the ${name}`, save),
      ),
      messages && chosen === "Messages" ? Messages({ entries: messages.map((message) => ({ message })) }) : tree(value),
    );
  };
});

/** A value that is fetched when it is shown. `field` is its name in the reply, and a new `version` fetches it again. */
export const Fetched = component(
  (self, /** @type {{route: string, query?: Api.Query, field: string, name: string, version?: unknown}} */ given) => {
    const reply = watch(self, (signal) => getValue(given.route, given.query, signal));
    let seen = given.version;
    return ({ field, name, version }) => {
      if (seen !== version) reply.refresh();
      seen = version;
      return loaded(reply, (data) => Value({ value: data[field] ?? null, name }));
    };
  },
);

/** What an attempt changed in the state. @param {Api.Page<Api.Change>} page */
export function changeList({ items, next }) {
  if (!items.length) return h("p.muted.padded", "It left the state as it was.");
  /** @type {(sign: string, tone: string, label: string, value: Api.Json) => View} */
  const side = (sign, tone, label, value) =>
    h(
      "div.change-side",
      { "data-tone": tone },
      h("span.change-sign", { role: "img", "aria-label": label }, sign),
      tree(value),
    );
  return [
    h(
      "ul.changes",
      items.map(({ path, kind, before, after }) =>
        h(
          "li",
          h("code", clipped(path.join(".")) || "the whole state"),
          kind !== "added" && side("−", "red", "Before", before),
          kind !== "removed" && side("+", "green", "After", after),
        ),
      ),
    ),
    next && h("p.muted.padded", `These are the first ${number(items.length)} changes.`),
  ];
}
