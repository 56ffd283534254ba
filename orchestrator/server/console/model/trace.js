// Turns a run's events into its attempts, and into the status of each node. An event costs the same however many
// came before it.

import { isOver } from "./runs.js";

/**
 * @typedef {object} Attempt
 * @property {number} id
 * @property {string} node
 * @property {string} task
 * @property {number[]} items Its index in each map around it.
 * @property {number} step
 * @property {number} number
 * @property {string} worker
 * @property {number} queued
 * @property {number} started
 * @property {number | null} ended
 * @property {string} status One of those in ui/status.js.
 * @property {string} note
 * @property {boolean} latest Whether it is its task's last attempt so far.
 */

/**
 * What has happened in a node, and in the nodes inside it.
 * @typedef {object} Activity
 * @property {Attempt[]} attempts
 * @property {Record<string, number>} tasks How many tasks have each status, by their last attempts.
 * @property {Set<number>} steps The steps of its own graph in which it ran.
 * @property {number} entered How often it has begun, if it is a subgraph or a map.
 * @property {number} left
 * @property {number} items
 */

/** The kinds that are followed. Chunks and progress are read only for the attempt that is being looked at. */
export const KINDS = `run_started run_paused run_resumed run_succeeded run_failed run_cancelled requested
  node_started node_finished node_failed attempt_lost attempt_retracted scope_started scope_finished work_dropped
  interrupt_opened interrupt_answered answer_unread wait_started wait_ended
  signal_sent signal_refused signals_unread`.split(/\s+/);

/** The status with which each kind of event ends an attempt. @type {Record<string, string>} */
export const ENDINGS = {
  node_finished: "finished",
  node_failed: "failed",
  attempt_lost: "lost",
  attempt_retracted: "retracted",
  interrupt_opened: "asked",
  wait_started: "waited",
};
const RUN_STOPS = ["run_paused", "run_succeeded", "run_failed", "run_cancelled"];

export class Trace {
  /** @type {Api.Event[]} */
  events = [];
  /** @type {Map<number, Attempt>} */
  attempts = new Map();
  /** By path. The top graph's is "". @type {Map<string, Activity>} */
  #nodes = new Map();
  /** Each task's last attempt, and the status under which the task is counted. @type {Map<string, {attempt: Attempt, status: string}>} */
  #tasks = new Map();
  /** @type {Set<Attempt>} */
  #running = new Set();
  /** By task, the attempts of the graph that it runs inside itself, such as LangGraph's. @type {Map<string, Attempt[]>} */
  #inner = new Map();
  /** The nodes at which a breakpoint holds, by the interrupt's id. @type {Map<string, string>} */
  #breakpoints = new Map();

  /** @param {Api.Event} event */
  take(event) {
    const { kind, data, time } = event;
    const [node, task] = [event.node ?? "", this.#tasks.get(keyOf(event.task))];
    this.events.push(event);
    if (kind === "node_started" || kind in ENDINGS) this.#endInner(event);
    if (kind === "node_started") {
      this.#start(event);
    } else if (kind in ENDINGS && task?.attempt.status === "running") {
      const note = kind === "node_failed" ? `${data.type}: ${data.message}` : data?.cache ? `Cache ${data.cache}` : "";
      this.#end(task.attempt, data?.outcome ?? ENDINGS[kind], time, note);
    } else if (kind === "interrupt_opened" && !event.task) {
      this.#breakpoints.set(data.id, node);
    } else if (kind === "interrupt_answered" || kind === "wait_ended") {
      if (task) this.#count(task.attempt, "queued");
      else this.#breakpoints.delete(data.id);
    } else if (kind === "scope_started" || kind === "run_started") {
      const activity = this.activity(node);
      activity.entered++;
      activity.items += data?.items ?? 0;
      activity.steps.add(event.step ?? 0);
    } else if (kind === "scope_finished" || kind === "run_succeeded") {
      this.activity(node).left++;
    }
    if (RUN_STOPS.includes(kind)) for (const attempt of this.#running) this.#end(attempt, "stopped", time);
  }

  /** Inner attempts end with their task's attempt at the latest. @param {Api.Event} event */
  #endInner({ kind, task, time }) {
    for (const attempt of this.#inner.get(task ?? "") ?? []) {
      if (attempt.status === "running") this.#end(attempt, kind === "attempt_lost" ? "lost" : "stopped", time);
    }
    this.#inner.delete(task ?? "");
  }

  /** @param {Api.Event} event */
  #start({ cursor, node, task, step, attempt: number, worker, time, data }) {
    const earlier = this.#tasks.get(keyOf(task))?.attempt;
    if (earlier?.status === "running") this.#end(earlier, "put off", earlier.started);
    if (earlier) earlier.latest = false;
    /** @type {Attempt} */
    const attempt = {
      id: Number(cursor),
      node: node ?? "",
      task: task ?? "",
      items: (task ?? "")
        .split("/")
        .filter((part) => /^\d+$/.test(part))
        .map(Number),
      step: step ?? 0,
      number: number ?? 1,
      worker: worker ?? "unknown",
      queued: Math.min(data?.queued ?? time, time),
      started: time,
      ended: null,
      status: "running",
      note: "",
      latest: true,
    };
    this.attempts.set(attempt.id, attempt);
    this.#running.add(attempt);
    if (isInner(attempt)) {
      const [outer] = attempt.task.split("/#");
      this.#inner
        .set(outer, this.#inner.get(outer) ?? [])
        .get(outer)
        ?.push(attempt);
    }
    for (const path of pathsTo(attempt.node)) this.activity(path).attempts.push(attempt);
    const own = this.activity(attempt.node);
    if (!own.entered) own.steps.add(attempt.step);
    this.#count(attempt, "running");
  }

  /** @param {Attempt} attempt @param {string} status @param {number} ended */
  #end(attempt, status, ended, note = "") {
    Object.assign(attempt, { status, ended, note });
    this.#running.delete(attempt);
    this.#count(attempt, status);
  }

  /** @param {Attempt} attempt @param {string} status */
  #count(attempt, status) {
    const before = this.#tasks.get(keyOf(attempt.task));
    for (const path of before ? pathsTo(before.attempt.node) : []) this.activity(path).tasks[before?.status ?? ""]--;
    for (const path of pathsTo(attempt.node)) {
      const { tasks } = this.activity(path);
      tasks[status] = (tasks[status] ?? 0) + 1;
    }
    this.#tasks.set(keyOf(attempt.task), { attempt, status });
  }

  /** @param {string} path */
  activity(path) {
    const found = this.#nodes.get(path) ?? { attempts: [], tasks: {}, steps: new Set(), entered: 0, left: 0, items: 0 };
    this.#nodes.set(path, found);
    return found;
  }

  /** @param {string} path @param {Api.Run} run @returns {string} One of those in ui/status.js. */
  status(path, run) {
    const { tasks, entered, left, attempts } = this.activity(path);
    const live = !isOver(run);
    const inside = (/** @type {string | null | undefined} */ node) => `${node}/`.startsWith(`${path}/`);
    if (run.status === "failed" && run.error?.node && inside(run.error.node)) return "failed";
    if (live && tasks.running) return "running";
    if (live && (tasks.asked || [...this.#breakpoints.values()].some(inside))) return "asking";
    if (live && tasks.waited) return "waiting";
    if (!attempts.length && !entered) return "idle";
    const failed = (tasks.failed ?? 0) + (tasks.lost ?? 0);
    if (failed && !tasks.finished && !left) return "failed";
    const unfinished = ["running", "asked", "waited", "queued", "stopped", "retracted"].some((each) => tasks[each]);
    if (entered ? entered > left : unfinished) {
      if (live) return entered && run.status === "running" ? "running" : "queued";
      if (!failed || run.status !== "succeeded") return "stopped";
    }
    return failed ? "partial" : "finished";
  }

  /**
   * Whether the events show that the run went along an edge.
   * @param {Api.Edge} edge
   * @param {boolean} onlyWayIn Whether no other edge has the same target.
   */
  took({ source, target, kind }, onlyWayIn) {
    const scope = this.activity(parentOf(source));
    const [atStart, atEnd] = [nameOf(source) === "start", nameOf(target) === "end"];
    // An inner graph has no events for its start and its end, and its steps go on through a thread's runs.
    const first = scope.entered ? undefined : scope.attempts.find(({ node }) => node !== parentOf(source));
    const left = scope.left || (first && !["running", "asked", "failed", "stopped"].some((each) => scope.tasks[each]));
    const from = atStart ? new Set(first ? [first.step - 1] : scope.entered ? [0] : []) : this.activity(source).steps;
    const onto = this.activity(target).steps;
    if (!from.size || !(atEnd ? left : onto.size)) return false;
    if (kind !== "branch" || onlyWayIn) return true;
    return atEnd
      ? `${scope.attempts.at(-1)?.node}/`.startsWith(`${source}/`)
      : [...from].some((step) => onto.has(step + 1));
  }
}

/** An inner task is the same one in every step of the node that runs it. @param {string | null | undefined} task */
const keyOf = (task) => (task ?? "").replace(/\d+:([^/]*\/#)/, "$1");

/** Whether it is of a graph that a node runs inside itself. @param {{task: string}} attempt */
export const isInner = ({ task }) => task.includes("/#");

/** @param {string} path */
export const parentOf = (path) => path.slice(0, Math.max(path.lastIndexOf("/"), 0));

/** @param {string} path */
export const nameOf = (path) => path.slice(path.lastIndexOf("/") + 1);

/** A path, and those of all the nodes around it. @type {(path: string) => string[]} */
export const pathsTo = (path) => (path ? [...pathsTo(parentOf(path)), path] : [""]);
