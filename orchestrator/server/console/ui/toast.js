// Short notices of how an action went.

import { render } from "../lib/dom.js";
import { clipped } from "../lib/format.js";
import { icon } from "./icons.js";

/** @param {string} text @param {boolean} failed */
export function toast(text, failed = false) {
  const element = document.createElement("div");
  element.className = "toast";
  document.getElementById("toasts")?.append(element);
  render(element, [icon(failed ? "warning" : "check"), clipped(text, 400)]);
  setTimeout(() => element.remove(), failed ? 10_000 : 3500);
}

/** Do something that needs no dialog, and say how it went. @param {() => Promise<unknown>} action @param {string} [done] */
export async function withToast(action, done) {
  try {
    await action();
    if (done) toast(done);
  } catch (error) {
    toast(/** @type {Error} */ (error).message, true);
  }
}
