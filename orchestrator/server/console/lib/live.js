// Keeps data fresh, by polling or by an event stream. Both go on by themselves after an outage. Both rest while
// the tab is hidden, since a browser has only six connections to a host for all of its tabs.

import { ApiError, lost, send } from "./api.js";
import { parse } from "./json.js";

const RETRY_SECONDS = 1.5;
const SLOW_RETRY_SECONDS = 10;
const changes = new EventTarget();

/** Why a poll or a stream is trying again, if any is. It fires `change` when `message` does. */
export const outage = Object.assign(new EventTarget(), { message: "" });
/** @type {Map<object, string>} */
const troubles = new Map();

/** @param {object} source A poll or a stream. @param {unknown} [error] Left out once it works again, or has ended. */
function report(source, error) {
  if (error instanceof ApiError) troubles.set(source, error.message);
  else troubles.delete(source);
  const [message = ""] = troubles.values();
  if (message === outage.message) return;
  outage.message = message;
  outage.dispatchEvent(new Event("change"));
}

/** Have everything that polls look again now, as after an action. */
export const changed = () => changes.dispatchEvent(new Event("change"));

/** Resolves after some time, or as soon as a signal is aborted. @type {(seconds: number, ...signals: AbortSignal[]) => Promise<void>} */
export function sleep(seconds, ...signals) {
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      for (const signal of signals) signal.removeEventListener("abort", wake);
      resolve();
    };
    const timer = seconds < Infinity ? setTimeout(wake, seconds * 1000) : undefined;
    for (const signal of signals) signal.addEventListener("abort", wake);
    if (signals.some((signal) => signal.aborted)) wake();
  });
}

/** @param {AbortSignal} signal */
async function whileHidden(signal) {
  while (document.hidden && !signal.aborted) await sleep(0.25, signal);
}

/** @param {unknown} error */
const delayAfter = (error) =>
  error instanceof ApiError && error.passing ? Math.max(error.retryAfter, RETRY_SECONDS) : Infinity;

/**
 * `refresh` resolves once a load that began after the call has ended.
 * @template T
 * @typedef {{data?: T, error?: Error, refresh: () => Promise<void>}} Watched
 */

/**
 * Load something for a component, once or every so many seconds. A slow load is repeated less often.
 * @template T
 * @param {Self} self
 * @param {(signal: AbortSignal) => Promise<T>} load
 * @param {number | ((data: T) => number)} [every]
 * @returns {Watched<T>}
 */
export function watch({ signal, redraw }, load, every) {
  let alarm = new AbortController();
  /** @type {(() => void)[]} */
  const waiting = [];
  /** @type {Watched<T>} */
  const watched = {
    refresh() {
      alarm.abort();
      return new Promise((resolve) => waiting.push(resolve));
    },
  };
  if (every) changes.addEventListener("change", () => alarm.abort(), { signal });

  async function once() {
    const began = performance.now();
    try {
      const data = await load(signal);
      Object.assign(watched, { data, error: undefined });
      report(watched);
      const wanted = typeof every === "function" ? every(data) : (every ?? Infinity);
      return Math.max(wanted, Math.min((4 * (performance.now() - began)) / 1000, 60));
    } catch (error) {
      watched.error = /** @type {Error} */ (error);
      // What is shown outlasts a fault of the server, and so does what has been typed into it.
      const outlasts = watched.data !== undefined && error instanceof ApiError && error.status >= 500;
      const delay = Math.min(delayAfter(error), outlasts ? SLOW_RETRY_SECONDS : Infinity);
      report(watched, delay < Infinity && error);
      if (delay < Infinity) return delay;
      watched.data = undefined;
      return every ? SLOW_RETRY_SECONDS : Infinity;
    }
  }

  (async () => {
    while (!signal.aborted) {
      alarm = new AbortController();
      const served = waiting.splice(0);
      const seconds = await once();
      redraw();
      for (const resolve of served) resolve();
      await sleep(seconds, signal, alarm.signal);
      await whileHidden(signal);
    }
    report(watched);
    for (const resolve of waiting) resolve();
  })();
  return watched;
}

/**
 * Read one response of server-sent events, in batches. `EventSource` would not do, since it cannot send a key.
 * @param {string} route
 * @param {Api.Query} query
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<Api.Json[], boolean>} Returns whether the server had anything to say.
 */
export async function* readEvents(route, query, signal) {
  const response = await send("GET", route, { query, signal });
  if (response.status === 204 || !response.body) return false;
  yield []; // The connection works, though the first event may be long in coming.
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let [unfinished, kind] = ["", ""];
  try {
    for (;;) {
      const { done, value } = await reader.read().catch(lost);
      if (done) return true;
      const lines = value.split("\n");
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop() ?? "";
      const batch = [];
      for (const line of lines) {
        if (line.startsWith("event: ")) kind = line.slice(7);
        if (!line.startsWith("data: ")) continue;
        const data = parse(line.slice(6));
        if (kind === "problem") throw new ApiError(data.status, data.detail);
        batch.push(data);
      }
      yield batch;
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}

/**
 * Follow a run's events for a component. While the run is at rest no connection is held, and the stream goes on
 * when `version` gives something new.
 * @param {Self} self
 * @param {string} route
 * @param {Api.Query} query
 * @param {{take: (event: Api.Json) => void, version: () => unknown, enough?: () => boolean}} reader
 * @returns {{error?: Error, begun: boolean}}
 */
export function follow({ signal, redraw }, route, query, { take, version, enough }) {
  /** @type {{error?: Error, begun: boolean}} */
  const state = { begun: false };
  let [after, redrawDue] = [query.after, false];

  function redrawSoon() {
    if (redrawDue) return;
    redrawDue = true;
    setTimeout(() => {
      [redrawDue, state.begun] = [false, true];
      redraw();
    }, 80);
  }

  /** @param {AbortSignal} connection @returns {Promise<boolean>} Whether there may be more. */
  async function once(connection) {
    const batches = readEvents(route, { ...query, after }, connection);
    for (;;) {
      const batch = await batches.next();
      state.error = undefined;
      report(state);
      if (batch.done || batch.value.length || state.begun) redrawSoon();
      if (batch.done) return batch.value;
      for (const event of batch.value) {
        take(event);
        after = event.cursor;
        if (enough?.()) return false;
      }
    }
  }

  (async () => {
    while (!signal.aborted && !enough?.()) {
      const [seen, connection] = [version(), new AbortController()];
      const hangUp = () => connection.abort();
      signal.addEventListener("abort", hangUp, { signal: connection.signal });
      document.addEventListener("visibilitychange", hangUp, { signal: connection.signal });
      let seconds = 0.25;
      try {
        if (!(await once(connection.signal))) seconds = Infinity;
      } catch (error) {
        if (!connection.signal.aborted) seconds = delayAfter(error);
        if (seconds === Infinity) state.error = /** @type {Error} */ (error);
        report(state, seconds < Infinity && !connection.signal.aborted && error);
        redrawSoon();
      }
      hangUp();
      if (seconds < Infinity) await sleep(seconds, signal);
      else while (!signal.aborted && !enough?.() && version() === seen) await sleep(0.1, signal);
      await whileHidden(signal);
    }
    report(state);
  })();
  return state;
}
