// The place in the console is the URL's fragment, such as `#/runs?status=failed`.

import { path, queryText } from "./api.js";

/** @returns {{parts: string[], query: Record<string, string>}} */
export function here() {
  const [, route, query] = /^#?\/?([^?]*)\??(.*)$/.exec(location.hash) ?? ["", "", ""];
  return { parts: route.split("/").map(unescaped), query: Object.fromEntries(new URLSearchParams(query)) };
}

/** @param {string} part */
function unescaped(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

/** @param {string} route @param {Api.Query} query */
export const to = (route, query = {}) => `#/${route}${queryText(query)}`;

/** This screen, with some of its query changed. @param {Api.Query} changes */
export const amended = (changes) => to(here().parts.map(encodeURIComponent).join("/"), { ...here().query, ...changes });

/** @param {string} href @param {boolean} replace Whether Back skips the place that is left. */
export const go = (href, replace = false) => (replace ? location.replace(href) : location.assign(href));

/** @param {string} id @param {Api.Query} [query] */
export const toRun = (id, query) => to(path`runs/${id}`, query);

/** @param {string} name */
export const toGraph = (name) => to(path`graphs/${name}`);

/** @param {string} graph @param {string} thread @param {string | null} [tenant] */
export const toThread = (graph, thread, tenant) => to(path`threads/${graph}/${thread}`, { tenant });
