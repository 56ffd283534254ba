// Calls the HTTP API. Every URL is relative to the page, so the app may be mounted under any prefix.

import { parse } from "./json.js";

const KEY = `orchestrator key ${location.pathname}`;
const PATIENCE_MS = 60_000;
const MAX_REPLY_BYTES = 32 * 2 ** 20;

/** Fires `refused` when the server no longer knows the caller. */
export const server = Object.assign(new EventTarget(), { clockSkew: 0 });

export class ApiError extends Error {
  /** @param {number} status 0 if there was no reply. @param {string} detail @param {number} retryAfter */
  constructor(status, detail, retryAfter = 0) {
    super(detail);
    this.status = status;
    this.retryAfter = retryAfter;
  }

  /** Whether the same request may well succeed later. */
  get passing() {
    return [0, 429, 502, 503, 504].includes(this.status);
  }
}

/** A reply that is too large to show, and can be downloaded. */
export class TooLarge extends ApiError {
  /** @param {number} size @param {() => Promise<Blob>} fetchAll */
  constructor(size, fetchAll) {
    super(200, `This takes ${Math.round(size / 2 ** 20)} MB, which is too much to show.`);
    this.fetchAll = fetchAll;
  }
}

export const storedKey = () => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);

/** @param {string | null} key @param {boolean} lasting Whether it outlasts the tab. */
export function storeKey(key, lasting = false) {
  for (const storage of [sessionStorage, localStorage]) storage.removeItem(KEY);
  if (key) (lasting ? localStorage : sessionStorage).setItem(KEY, key);
}

/** A template for a path, which escapes what is put in it. @type {(parts: TemplateStringsArray, ...names: (string | number)[]) => string} */
export const path = (parts, ...names) =>
  String.raw({ raw: parts }, ...names.map((name) => encodeURIComponent(`${name}`.toWellFormed())));

/** @param {Api.Query} query */
export function queryText(query) {
  const pairs = Object.entries(query).flatMap(([name, given]) =>
    [given]
      .flat()
      .flatMap((value) => (value === undefined || value === null || value === "" ? [] : [[name, `${value}`]])),
  );
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}

/**
 * Send a request, and give the response if it is a success.
 * @param {string} method
 * @param {string} route What follows `/v1/`.
 * @param {{query?: Api.Query, body?: unknown, signal?: AbortSignal}} options
 */
export async function send(method, route, { query = {}, body, signal } = {}) {
  const [headers, key] = [new Headers(), storedKey()];
  if (key) headers.set("Authorization", `Bearer ${key}`);
  if (body !== undefined) headers.set("Content-Type", "application/json");
  const url = `v1/${route}${queryText(query)}`;
  const response = await fetch(url, { method, headers, signal, body: JSON.stringify(body) }).catch(lost);
  noteClock(response);
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  const detail = typeof problem?.detail === "string" ? problem.detail : `The server replied ${response.status}.`;
  if (response.status === 401 && key === storedKey()) server.dispatchEvent(new Event("refused"));
  throw new ApiError(response.status, detail, Number(response.headers.get("Retry-After")) || 0);
}

/** @type {(error: Error) => never} */
export function lost(error) {
  if (error.name === "AbortError") throw error;
  throw new ApiError(0, "The server cannot be reached.");
}

/** The header has whole seconds, so only a larger difference is one between the clocks. @param {Response} response */
function noteClock(response) {
  const skew = (Date.parse(response.headers.get("Date") ?? "") - Date.now()) / 1000;
  if (!Number.isNaN(skew)) server.clockSkew = Math.abs(skew) > 5 ? skew : 0;
}

/** @type {(method: string, route: string, options?: Parameters<typeof send>[2] & {exact?: boolean}) => Promise<Api.Json>} */
export async function call(method, route, options = {}) {
  const signal = AbortSignal.any([AbortSignal.timeout(PATIENCE_MS), ...(options.signal ? [options.signal] : [])]);
  const response = await send(method, route, { ...options, signal });
  const size = Number(response.headers.get("Content-Length"));
  if (size > MAX_REPLY_BYTES) {
    await response.body?.cancel();
    throw new TooLarge(size, async () => (await send(method, route, { query: options.query })).blob());
  }
  const text = await response.text().catch(lost);
  return text ? parse(text, options.exact) : null;
}

/** @type {(route: string, query?: Api.Query, signal?: AbortSignal) => Promise<Api.Json>} */
export const get = (route, query, signal) => call("GET", route, { query, signal });

/** For a reply that is a user's value, whose numbers stay as they are written. @type {typeof get} */
export const getValue = (route, query, signal) => call("GET", route, { query, signal, exact: true });

/** @type {(route: string, body?: unknown, query?: Api.Query) => Promise<Api.Json>} */
export const post = (route, body, query) => call("POST", route, { body, query });

/** Every page of a list. @type {(route: string, signal: AbortSignal) => Promise<Api.Json[]>} */
export async function getAll(route, signal) {
  const items = [];
  for (let after = ""; after !== null; ) {
    const page = await get(route, { after, limit: 1000 }, signal);
    items.push(...page.items);
    after = page.next;
  }
  return items;
}
