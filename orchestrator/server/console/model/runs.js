// What a run's summary says, and how runs are searched. The server filters by what it has indexes for. Words
// and causes are matched here, in a bounded number of runs, and the result says how many those were.

import { get } from "../lib/api.js";
import { clipped, now, relative } from "../lib/format.js";

export const WEBHOOK_GRAPH = "orchestrator:webhook";
export const UNFINISHED = ["pending", "running", "paused"];
/** @type {Record<string, [string, number]>} */
export const AGES = { "1h": ["Last hour", 3600], "24h": ["Last 24 hours", 86400], "7d": ["Last 7 days", 604800] };

/** @param {Api.Run} run */
export const isOver = (run) => !UNFINISHED.includes(run.status);

/** @param {Api.Run} run */
export const took = (run) => (isOver(run) ? run.updated : now()) - run.created;

/** What follows the words "waiting for". @param {Api.Wait} wait */
export function describeWait({ kind, node, name, until }) {
  const what = kind === "signal" ? `the signal “${name}”` : kind === "sleep" ? "a sleep" : "its delay";
  const end = until === null ? "" : `, which ${kind === "signal" ? "times out" : "ends"} ${relative(until)}`;
  return `${what}${node ? ` at ${node}` : ""}${end}`;
}

/** Failures have one cause if they differ only in the ids, numbers and quotations in their messages. @param {Api.Run} run */
export function causeOf({ graph, error }) {
  const message = clipped(error?.message ?? "", 300).split("\n")[0];
  const pattern = message.replace(/(?<!\w)'[^']*'|"[^"]*"|[\w-]*\d[\w-]*/g, "#");
  return [graph, error?.node ?? "", error?.type ?? "", pattern].join(" | ");
}

/** The commonest cause first, each with its newest run. @param {Api.Run[]} runs Newest first. */
export function groupByCause(runs) {
  return [...Map.groupBy(runs, causeOf)]
    .map(([cause, group]) => ({ cause, count: group.length, newest: group[0] }))
    .sort((one, other) => other.count - one.count);
}

/** @typedef {{query: Api.Query, keep?: (run: Api.Run) => boolean, words: string[]}} Filter */

/** The filter that the query of the list's URL stands for. @param {Record<string, string>} given @returns {Filter} */
export function filterOf({ q = "", status, graph, age, cause }) {
  /** @type {Api.Query & {label: string[]}} */
  const query = { status, graph, label: [] };
  if (Object.hasOwn(AGES, age)) query.since = new Date((now() - AGES[age][1]) * 1000).toISOString();
  /** @type {string[]} */
  const words = [];
  for (const term of (q.match(/(?:[^\s"]|"[^"]*")+/g) ?? []).map(unquoted)) {
    const [, name, value] = /^(tenant|parent|thread):(.+)$/.exec(term) ?? [];
    if (name && (name !== "thread" || graph)) query[name] = value;
    else if (!name && /^[^=\s]+=/.test(term)) query.label.push(term);
    else words.push(value ?? term);
  }
  const sought = words.map((word) => word.toLowerCase());
  /** @param {Api.Run} run */
  const keep = (run) => {
    const { id, graph, thread, labels, error } = run;
    const text = [id, graph, thread, ...Object.values(labels), error?.type, error?.message].join(" ").toLowerCase();
    return sought.every((word) => text.includes(word)) && (!cause || causeOf(run) === cause);
  };
  return { query, words, keep: words.length || cause ? keep : undefined };
}

/** A term of the search box, quoted if it needs that. @param {string} term */
export const searchTerm = (term) => (/[\s"]/.test(term) ? `"${term.replaceAll('"', '""')}"` : term);

/** Between quotes, two quotes stand for one. @param {string} term */
const unquoted = (term) => term.replace(/"((?:[^"]|"")*)"/g, (_, inner) => inner.replaceAll('""', '"'));

/**
 * Go through runs, newest first, until enough have passed the filter or enough have been read.
 * @param {Omit<Filter, "words">} filter
 * @param {{want: number, read: number, after?: string, signal: AbortSignal, progress?: (read: number) => void}} bounds
 * @returns {Promise<{runs: Api.Run[], read: number, next: string | null}>} `next` is null if no run is left.
 */
export async function scan({ query, keep }, { want, read: most, after, signal, progress }) {
  const found = { runs: /** @type {Api.Run[]} */ ([]), read: 0, next: /** @type {string | null} */ (after ?? "") };
  while (found.next !== null && found.runs.length < want && found.read < most) {
    const limit = Math.min(1000, most - found.read, keep ? Infinity : want - found.runs.length);
    /** @type {Api.Page<Api.Run>} */
    const page = await get("runs", { ...query, after: found.next, limit }, signal);
    found.next = page.next;
    for (const run of page.items) {
      if (found.runs.length === want) return { ...found, next: found.runs[want - 1].id };
      found.read++;
      if (!keep || keep(run)) found.runs.push(run);
    }
    progress?.(found.read);
  }
  return found;
}
