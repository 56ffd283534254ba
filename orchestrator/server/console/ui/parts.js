// The small parts that every screen is made of.

import { ApiError, TooLarge } from "../lib/api.js";
import { h, withText } from "../lib/dom.js";
import { clipped, moment, number, relative } from "../lib/format.js";
import { amended } from "../lib/router.js";
import { icon } from "./icons.js";
import { withToast } from "./toast.js";

/** @typedef {import("./icons.js").IconName} IconName */

/**
 * Its label is its key, so that a button with the focus never turns into another when the page is redrawn. Give a `key`
 * to one whose label changes.
 * @param {string} label @param {() => unknown} onclick @param {Props & {look?: string, shape?: IconName}} options
 */
export function button(label, onclick, { look = "", shape, ...props } = {}) {
  return h(
    "button.button",
    { key: label, type: "button", onclick, "data-look": look, ...props },
    shape && icon(shape),
    label,
  );
}

/** @param {IconName} shape @param {string} label @param {() => unknown} onclick @param {Props} props */
export const iconButton = (shape, label, onclick, props = {}) =>
  h(
    "button.icon-button",
    { key: shape, type: "button", onclick, "aria-label": label, title: label, ...props },
    icon(shape),
  );

/** @param {View} title @param {{about?: View, actions?: View, trail?: [string, string][], beside?: View}} more */
export const heading = (title, { about, actions, trail, beside } = {}) =>
  h(
    "header.heading",
    h(
      "div.heading-text",
      trail &&
        h(
          "nav.trail",
          { "aria-label": "Breadcrumb" },
          trail.map(([text, href]) => [h("a", { href }, text), icon("right")]),
        ),
      h("div.row", h("h1", { tabindex: -1 }, title), beside),
      about && h("p.muted", about),
    ),
    h("div.row", actions),
  );

/** @param {View} title @param {View} body @param {View} [aside] */
export const card = (title, body, aside) =>
  h("section.card", h("header.card-head", h("h2", title), aside && h("div.row.muted", aside)), body);

/** @param {IconName} shape @param {string} title @param {View} [text] @param {View} [action] */
export const empty = (shape, title, text, action) =>
  h("div.empty", h("span.empty-icon", icon(shape)), h("p.strong", title), text && h("p.muted", text), action);

/** @param {string} tone @param {IconName} shape @param {View} body @param {View} [action] @param {Props} props */
export const callout = (tone, shape, body, action, props = {}) =>
  h("div.callout", { "data-tone": tone, ...props }, icon(shape), h("div.callout-body", body), action);

/** What went wrong with an action. @param {Error | undefined} error */
export const complaint = (error) =>
  error && callout("red", "warning", clipped(error.message, 1000), null, { role: "alert" });

export const loading = () => h("div.loading", { role: "status", "aria-label": "Loading" }, h("i"), h("i"), h("i"));

/**
 * The view of some data, or else of its loading or its error.
 * @template T
 * @param {import("../lib/live.js").Watched<T>} watched
 * @param {(data: T) => View} view
 */
export function loaded({ data, error, refresh }, view) {
  if (data !== undefined) return view(data);
  if (!error) return loading();
  if (error instanceof TooLarge) {
    const save = async () => download(await error.fetchAll(), "value.json");
    return empty(
      "download",
      "Too large to show",
      error.message,
      button("Download", () => withToast(save)),
    );
  }
  const status = error instanceof ApiError ? error.status : 500;
  if (status === 409 || status === 410) return h("p.muted.padded", error.message);
  const title = { 403: "Not allowed", 404: "Not found" }[status] ?? "This could not be loaded";
  return empty("warning", title, error.message, button("Try again", refresh, { shape: "retry" }));
}

/** Links that choose a view. @param {string} name @param {{label: View, href: string, current: boolean}[]} items */
export const tabs = (name, items) =>
  h(
    "nav.tabs",
    { "aria-label": name },
    items.map(({ label, href, current }) => h("a", { href, "aria-current": current && "page" }, label)),
  );

/** Buttons that choose a view. @param {string[]} names @param {string} chosen @param {(name: string) => void} choose */
export const switcher = (names, chosen, choose) =>
  h(
    "div.switcher",
    names.map((name) =>
      h("button", { key: name, type: "button", "aria-pressed": name === chosen, onclick: () => choose(name) }, name),
    ),
  );

/** @param {string} label @param {string[][]} options Values with their texts. @param {string} chosen @param {(value: string) => unknown} choose */
export const select = (label, options, chosen, choose) =>
  h(
    "select",
    { key: label, "aria-label": label, value: chosen, onchange: withText(choose) },
    options.map(([value, text]) => h("option", { key: value, value, selected: value === chosen }, text)),
  );

/** @param {([string, View] | false | null | undefined | "")[]} pairs */
export const facts = (pairs) =>
  h(
    "dl.facts",
    pairs.map((pair) => pair && h("div", { key: pair[0] }, h("dt", pair[0]), h("dd", pair[1]))),
  );

/** On a phone each row becomes a block, without the header. @param {string} name @param {View[]} columns @param {View} rows */
export const table = (name, columns, rows) =>
  h(
    `table.table.table-${name}`,
    h(
      "thead",
      h(
        "tr",
        columns.map((each) => h("th", { scope: "col" }, each)),
      ),
    ),
    h("tbody", rows),
  );

/** @param {string} text */
export const unseen = (text) => h("span.unseen", text);

/** @param {number} time */
export const when = (time) => h("time", { title: moment(time) }, relative(time));

/** A bar of shares of a whole. Text beside it says the same. @param {number} total @param {[string, number][]} shares Tones with their amounts. */
export const meter = (total, shares) =>
  h(
    "span.meter",
    { "aria-hidden": true },
    shares.map(([tone, amount]) =>
      h("i", { "data-tone": tone, style: { width: `${Math.min((100 * amount) / (total || 1), 100)}%` } }),
    ),
  );

/** Buttons that move a window of `size` over `total` things. @param {number} first @param {number} size @param {number} total @param {(first: number) => void} move */
export const pager = (first, size, total, move) =>
  total > size &&
  h(
    "div.pager",
    h("span.muted", `${number(first + 1)}–${number(Math.min(first + size, total))} of ${number(total)}`),
    button("First", () => move(0), { look: "quiet", disabled: !first }),
    iconButton("left", "Previous page", () => move(Math.max(first - size, 0)), { disabled: !first }),
    iconButton("right", "Next page", () => move(first + size), { disabled: first + size >= total }),
    button("Last", () => move(Math.floor((total - 1) / size) * size), {
      look: "quiet",
      disabled: first + size >= total,
    }),
  );

/** Links through a list that the server pages by `after`. @param {string | undefined} after @param {string | null | undefined} next */
export const pageLinks = (after, next) =>
  h(
    "div.row.end",
    after && h("a.button", { href: amended({ after: null }) }, "First page"),
    next && h("a.button", { href: amended({ after: next }) }, "Next page"),
  );

/** A box that narrows a list that is already loaded. `narrow` gets its text in lower case. @param {string} label @param {string} placeholder @param {(text: string) => void} narrow */
export const filterBox = (label, placeholder, narrow) =>
  h(
    "label.search",
    icon("search"),
    h("input", {
      type: "search",
      "aria-label": label,
      placeholder,
      oninput: withText((text) => narrow(text.trim().toLowerCase())),
    }),
  );

/** A page that is not served over TLS has no clipboard. @param {string} label @param {() => string} text */
export const copyButton = (label, text) =>
  isSecureContext && iconButton("copy", label, () => withToast(() => navigator.clipboard.writeText(text()), "Copied."));

/** @param {Blob} blob @param {string} name */
export function download(blob, name) {
  const href = URL.createObjectURL(blob);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
