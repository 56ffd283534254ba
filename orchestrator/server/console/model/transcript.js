// Turns a run's agent events into what its conversation shows: whole messages, the replies that are still being
// streamed, and a section for each agent that another one has called.

import { extend, fragmentIn, messageOf, partOf } from "./messages.js";
import { isInner } from "./trace.js";

/**
 * @typedef {import("./messages.js").Message} Message
 * @typedef {{message: Message, stream?: string, id?: string}} Said `stream` is set until the reply is whole.
 * @typedef {{agent: string, entries: Entry[]}} Section
 * @typedef {Said | Section | {note: string} | {progress: Api.Json}} Entry
 */

export class Transcript {
  /** @type {Section} */
  top = { agent: "", entries: [] };
  /** Whether an agent has begun. Other graphs only stream. */
  hasAgent = false;
  /** By the id of the scope in which the agent runs. @type {Map<string, Section>} */
  #sections = new Map();

  /** @param {Api.AgentEvent} event */
  take({ kind, data, task, stream, agent }) {
    const section = this.#sectionOf(task ?? "");
    const { entries } = section;
    const streamed = () => entries.findLastIndex((each) => "stream" in each && each.stream === stream);
    if (kind === "started") {
      this.hasAgent = true;
      const scope = (task ?? "").replace(/\/[^/]*$/, "");
      const own = scope ? { agent, entries: [] } : Object.assign(this.top, { agent });
      this.#sections.set(scope, own);
      if (scope) entries.push(own);
    } else if (kind === "chunk") {
      const said = /** @type {Said | undefined} */ (entries[streamed()]);
      if (said) extend(said.message, messageOf(data));
      else entries.push({ message: { ...messageOf(data), author: agent }, stream: stream ?? "" });
    } else if (kind === "retracted") {
      while (streamed() >= 0) entries.splice(streamed(), 1);
    } else if (kind === "message") {
      const at = entries.findLastIndex((each) => "stream" in each);
      entries[at < 0 ? entries.length : at] = { message: { ...messageOf(data), author: agent } };
    } else if (kind === "tool_result") {
      entries.push({ message: { role: "tool", parts: [partOf(data)] } });
    } else if (kind === "retry") {
      entries.push({ note: `The model was asked again: ${data}` });
    } else if (kind === "progress" && isInner({ task: task ?? "" })) {
      const fragment = fragmentIn(data);
      const said =
        fragment &&
        /** @type {Said | undefined} */ (entries.findLast((each) => "id" in each && each.id === data.data.id));
      if (said) extend(said.message, fragment);
      else if (fragment) entries.push({ message: fragment, stream: stream ?? "", id: data.data.id });
    } else if (kind === "progress") {
      const last = entries.at(-1);
      if (last && "progress" in last) last.progress = data;
      else entries.push({ progress: data });
    }
  }

  /** @param {string} task */
  #sectionOf(task) {
    for (let scope = task; scope.includes("/"); ) {
      scope = scope.slice(0, scope.lastIndexOf("/"));
      const found = this.#sections.get(scope);
      if (found) return found;
    }
    return this.top;
  }
}
