// Finds conversations in values. It reads Orchestrator's messages, LangChain's, and plain `{role, content}`.

import { isObject } from "../lib/json.js";

/**
 * A tool's result has its call's `id`, and a call has its arguments as `text`.
 * @typedef {{type: string, text: string, id?: string, name?: string, failed?: boolean, index?: number}} Part
 * @typedef {{role: string, parts: Part[], author?: string, usage?: Api.Usage}} Message
 */

/** @type {Map<unknown, string>} */
const ROLES = new Map([
  ...["system", "user", "assistant", "tool"].map((role) => /** @type {const} */ ([role, role])),
  ["human", "user"],
  ["ai", "assistant"],
  ["AIMessageChunk", "assistant"],
]);

/** @param {Api.Json} value */
const isMessage = (value) =>
  isObject(value) && ROLES.has(value.role ?? value.type) && (Array.isArray(value.blocks) || "content" in value);

/** The messages of a value that is one, is a list of them, or has such a list as `messages`. @param {Api.Json} value @returns {Message[] | null} */
export function messagesOf(value) {
  const given = isObject(value) && !isMessage(value) ? value.messages : value;
  const list = Array.isArray(given) ? given : [given];
  return list.length && list.every(isMessage) ? list.map(messageOf) : null;
}

/** @param {Api.Json} given @returns {Message} */
export function messageOf(given) {
  const role = ROLES.get(given.role ?? given.type) ?? "assistant";
  if (role === "tool" && !given.blocks) {
    const text = contentText(given.content);
    return { role, parts: [{ type: "result", id: given.tool_call_id, text, failed: given.status === "error" }] };
  }
  // An agent's state has a stand-in result for each call that has none yet.
  if (role === "tool" && given.extra?.pending) return { role, parts: [] };
  const calls = listOf(given.tool_calls).map((call) => ({ ...call, ...call?.function, type: "tool_call" }));
  const parts = [...listOf(given.blocks ?? given.content), ...calls].map(partOf);
  const usage = given.usage ?? given.usage_metadata;
  return {
    role,
    parts: parts.filter(
      (part, at) =>
        part.type !== "call" || !part.id || parts.findIndex(({ type, id }) => type === "call" && id === part.id) === at,
    ),
    author: typeof given.extra?.agent === "string" ? given.extra.agent : undefined,
    usage: Number.isFinite(usage?.input_tokens + usage?.output_tokens) ? usage : undefined,
  };
}

/** @param {Api.Json} block @returns {Part} */
export function partOf(block) {
  if (!isObject(block)) return { type: "text", text: textOf(block) };
  const [index, name] = [block.index ?? undefined, textOf(block.name)];
  switch (block.type) {
    case "text":
      return { type: "text", index, text: textOf(block.text) };
    case "reasoning":
    case "thinking":
      return {
        type: "reasoning",
        index,
        text: textOf(block.text || block.summary || block.reasoning || block.thinking),
      };
    case "tool_call":
    case "tool_use":
    case "server_tool_call":
      return { type: "call", index, name, id: block.id, text: textOf(block.arguments ?? block.args ?? block.input) };
    case "tool_result":
    case "server_tool_result":
      return {
        type: "result",
        name,
        id: block.call_id,
        failed: block.is_error,
        text: contentText(block.content ?? block.output),
      };
    default: // Media is named and never fetched, since its URL could be anybody's.
      return {
        type: "other",
        index,
        text: [block.kind ?? block.type, name, block.mime_type].map(textOf).filter(Boolean).join(" · "),
      };
  }
}

/** The fragment in a LangGraph stream part, if the data of a `progress` event is one with a message. @param {Api.Json} data @returns {Message | null} */
export function fragmentIn(data) {
  if (data?.mode !== "messages-tuple" || !isMessage(data.data)) return null;
  return messageOf({ ...data.data, tool_calls: data.data.tool_call_chunks ?? data.data.tool_calls });
}

/** Add a streamed fragment to the message that it continues. @param {Message} message @param {Message} fragment */
export function extend(message, fragment) {
  for (const part of fragment.parts) {
    const begun = message.parts.findLast(({ type, index }) => type === part.type && index === part.index);
    if (begun && (part.index !== undefined || begun === message.parts.at(-1))) {
      Object.assign(begun, { text: begun.text + part.text, id: begun.id || part.id, name: begun.name || part.name });
    } else {
      message.parts.push({ ...part });
    }
  }
}

/** The input with which a graph takes a user's text, or undefined if its type has no place for one. @param {Api.Json} schema @param {string} text */
export function inputFor(schema, text) {
  if ((schema.anyOf ?? [schema]).some((/** @type {Api.Json} */ each) => each.type === "string")) return text;
  if (schema.properties?.messages) return { messages: [{ role: "user", content: text }] };
  return undefined;
}

/** @type {(value: Api.Json) => Api.Json[]} */
const listOf = (value) => (Array.isArray(value) ? value : value ? [value] : []);

/** @type {(value: Api.Json) => string} */
const textOf = (value) =>
  typeof value === "string" ? value : value === null || value === undefined ? "" : JSON.stringify(value);

/** @type {(content: Api.Json) => string} */
const contentText = (content) =>
  listOf(content)
    .map((each) => (isObject(each) && !each.type ? textOf(each) : partOf(each).text))
    .join("\n");
