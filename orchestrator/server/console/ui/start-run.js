// The form that starts a run.

import { get, path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { refuseMasks } from "../lib/json.js";
import { watch } from "../lib/live.js";
import { go, toRun } from "../lib/router.js";
import { seesAll } from "../lib/session.js";
import { ask } from "./dialog.js";
import { field, valueForm } from "./form.js";
import { loaded } from "./parts.js";

/** An id for a new run or thread. A request that is sent again under the same id starts no second run. */
export const randomId = () =>
  Array.from(crypto.getRandomValues(new Uint8Array(8)), (byte) => byte.toString(16).padStart(2, "0")).join("");

/** @typedef {{input?: Api.Json, thread?: string | null, tenant?: string | null, labels?: Record<string, string>}} Start */

/** @param {Self} self @param {Api.Graph} graph @param {Start} given */
export function startForm(self, graph, { input, thread, tenant, labels = {} } = {}) {
  const [id, value] = [randomId(), valueForm(self, graph.input_schema, "Input", input)];
  const text = (/** @type {string} */ description) => ({ type: "string", description });
  const properties = {
    run_id: text("A random one by default."),
    thread: text("Runs on one thread share a state."),
    ...(seesAll() ? { tenant: { type: "string" } } : {}),
    labels: text("KEY=VALUE, one on each line."),
    stream: {
      type: "boolean",
      default: true,
      description: "Whether to keep what nodes stream, so that you can watch it.",
    },
  };
  const lines = Object.entries(labels).map((pair) => pair.join("="));
  const initial = { thread: thread ?? undefined, labels: lines.join("\n"), ...(seesAll() && tenant ? { tenant } : {}) };
  const options = field({ properties }, { self, root: {}, label: "Options", required: true, depth: 0 }, initial);
  return {
    view: () => [
      value.view(),
      h(
        "details",
        { open: Boolean(initial.thread || initial.tenant || initial.labels) },
        h("summary", "Options"),
        h("div.fields", options.view()),
      ),
    ],
    async action() {
      const chosen = Object.fromEntries(Object.entries(options.read()).filter(([, each]) => each !== ""));
      const body = { run_id: id, ...chosen, labels: labelsOf(chosen.labels ?? ""), input: value.read() };
      if (input !== undefined) refuseMasks(body.input);
      go(toRun((await post(path`graphs/${graph.name}/runs`, body)).id));
    },
  };
}

/** @param {string} text */
function labelsOf(text) {
  const pairs = text
    .split("\n")
    .filter((line) => line.trim())
    .map((line) => /^\s*([^=]+)=(.*)$/.exec(line)?.slice(1));
  if (pairs.includes(undefined)) throw new Error("Labels: write each as KEY=VALUE.");
  return Object.fromEntries(/** @type {string[][]} */ (pairs));
}

/** @param {string} title @param {string} name The graph's. @param {(signal: AbortSignal) => Promise<Start>} start */
export function askToStart(title, name, start) {
  ask(title, {
    verb: "Start run",
    body(self) {
      const form = watch(self, async (signal) =>
        startForm(self, await get(path`graphs/${name}`, {}, signal), await start(signal)),
      );
      return { view: () => loaded(form, (each) => each.view()), action: () => (form.data ?? notLoaded()).action() };
    },
  });
}

/** @returns {never} */
export function notLoaded() {
  throw new Error("The form has not been loaded yet.");
}
