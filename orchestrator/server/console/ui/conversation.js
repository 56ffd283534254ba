// Draws messages: text, reasoning, tool calls with their results, and sub-agents.

import { act, component, h } from "../lib/dom.js";
import { clipped, counted, spending } from "../lib/format.js";
import { parsedOrText } from "../lib/json.js";
import { icon } from "./icons.js";
import { button } from "./parts.js";
import { badge } from "./status.js";
import { Text } from "./text.js";
import { tree } from "./value.js";

/**
 * @typedef {import("../model/messages.js").Part} Part
 * @typedef {import("../model/transcript.js").Entry} Entry
 * @typedef {{entries: Entry[], status?: string}} Shown `status` is the run's, if the messages are still coming.
 */

const PAGE = 40;

/** A line that opens. Its body is only drawn while it is open. */
const Fold = component((self, /** @type {{head: View, body: () => View, look: string, open?: boolean}} */ _) => {
  /** @type {boolean | undefined} */
  let chosen;
  return ({ head, body, look, open = false }) => {
    const shown = chosen ?? open;
    const onclick = act(self, () => {
      chosen = !shown;
    });
    return h(
      `div.fold.${look}`,
      h("button.fold-head", { type: "button", "aria-expanded": shown, onclick }, icon("right"), head),
      shown && h("div.fold-body", body()),
    );
  };
});

/** @param {Part} call @param {Part | undefined} result @param {string | undefined} status */
function toolCall(call, result, status) {
  const unanswered =
    status === "running" ? badge("running") : status === "paused" ? badge("waiting") : badge("stopped", "No result");
  const outcome = result ? badge(result.failed ? "failed" : "finished") : unanswered;
  return Fold({
    look: "tool",
    head: [h("code.strong", clipped(call.name || "tool", 60)), h("code.muted.cut", clipped(call.text, 160)), outcome],
    body: () => [
      h("p.label", "Arguments"),
      tree(parsedOrText(call.text)),
      result && [h("p.label", "Result"), tree(parsedOrText(result.text))],
    ],
  });
}

/** Each call's result, which is the next one that has its id. @param {Entry[]} entries */
function pairResults(entries) {
  /** @type {[Map<unknown, Part>, Map<Part, Part>]} */
  const [open, results] = [new Map(), new Map()];
  for (const part of entries.flatMap((entry) => ("message" in entry ? entry.message.parts : []))) {
    const call = part.type === "result" && open.get(part.id);
    if (call) results.set(call, part);
    if (part.type === "call") open.set(part.id, part);
    else if (call) open.delete(part.id);
  }
  return results;
}

/** @type {(props: Shown & {key?: unknown}) => Sketch} */
export const Messages = component((self, /** @type {Shown} */ _) => {
  let count = PAGE;
  const more = act(self, () => {
    count += PAGE;
  });
  return ({ entries, status }) => {
    const results = pairResults(entries);
    const paired = new Set(results.values());

    /** @param {Part} part @param {boolean} growing */
    function partView(part, growing) {
      const text = Text({ text: part.text });
      if (part.type === "call") return toolCall(part, results.get(part), status);
      if (part.type === "result") return !paired.has(part) && toolCall({ ...part, text: "" }, part, status);
      if (!part.text) return false;
      if (part.type === "text") return h("div.said", { "data-growing": growing }, text);
      if (part.type === "reasoning")
        return Fold({ look: "thought", head: "Reasoning", body: () => text, open: growing });
      return h("span.chip", clipped(part.text));
    }

    /** @param {Entry} entry @returns {View} */
    function entryView(entry) {
      if ("note" in entry) return h("p.aside", icon("retry"), clipped(entry.note, 400));
      if ("progress" in entry) return h("div.aside", icon("info"), tree(entry.progress));
      if ("agent" in entry) {
        const head = [h("span.muted", "Sub-agent"), h("span.strong", entry.agent)];
        return Fold({ look: "agent", head, open: true, body: () => Messages({ entries: entry.entries, status }) });
      }
      const { role, parts, author, usage } = entry.message;
      const streaming = "stream" in entry && status === "running";
      const body = parts.map((part) => partView(part, streaming && part === parts.at(-1)));
      if (!body.some(Boolean)) return false;
      const who = {
        assistant: [icon("spark"), h("span.strong", author || "Assistant")],
        user: h("span.unseen", "User"),
        system: h("span.strong", "System"),
      }[role];
      const cutOff = "stream" in entry && ["failed", "cancelled"].includes(status ?? "") && badge("stopped", "Cut off");
      return h(
        "div.message",
        { "data-role": role },
        who && h("div.message-head", who, usage && h("span.muted", spending(usage)), cutOff),
        body,
      );
    }

    const first = Math.max(entries.length - count, 0);
    return h(
      "div.messages",
      first > 0 && button(`Show more of ${counted(first, "earlier message")}`, more, { key: "more", look: "quiet" }),
      entries.slice(first).map((entry, n) => h("div.entry", { key: first + n }, entryView(entry))),
    );
  };
});
