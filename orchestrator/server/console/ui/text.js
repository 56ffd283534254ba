// Text of any length. A long one is cut short, and is then read a page at a time.

import { act, component, h } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { button, pager } from "./parts.js";

const PAGE = 20_000;

export const Text = component((self, /** @type {{text: string, short?: number}} */ _) => {
  let [whole, first] = [false, 0];
  const move = act(self, (/** @type {number} */ index) => {
    [whole, first] = [true, index];
  });
  return ({ text, short = PAGE }) => {
    if (text.length <= short) return h("span.text", text);
    if (whole) return [h("span.text", text.slice(first, first + PAGE)), pager(first, PAGE, text.length, move)];
    const more = button(`Show all ${counted(text.length, "character")}`, () => move(0), { look: "link" });
    return [h("span.text", `${text.slice(0, short)}…`), more];
  };
});
