// Retries or cancels many runs. It finds the runs first, so that the question names the exact number.

import { ApiError, path, post } from "../lib/api.js";
import { component, h } from "../lib/dom.js";
import { clipped, counted, number } from "../lib/format.js";
import { changed, sleep, watch } from "../lib/live.js";
import { toRun } from "../lib/router.js";
import { filterOf, isOver, scan, WEBHOOK_GRAPH } from "../model/runs.js";
import { openDialog } from "../ui/dialog.js";
import { button, callout, complaint, meter } from "../ui/parts.js";

/**
 * @typedef {"retry" | "cancel"} Verb
 * @typedef {{runs: Api.Run[], notes: string[]}} Found
 * @typedef {(signal: AbortSignal, progress: (read: number) => void) => Promise<Found>} Find
 */

const MOST = 10_000;
const READ = 100_000;
const AT_ONCE = 3;
const WORDS = {
  retry: {
    verb: "Retry",
    done: "Retried",
    effect: "Each goes on from where it stopped. Tasks that finished do not run again.",
  },
  cancel: {
    verb: "Cancel",
    done: "Cancelled",
    effect: "Their tasks are stopped, and their open questions are withdrawn.",
  },
};

/** @param {Verb} verb @param {Api.Run} run */
export const applies = (verb, run) => (verb === "retry" ? ["failed", "cancelled"].includes(run.status) : !isOver(run));

const Bulk = component(
  (
    self,
    /** @type {{verb: Verb, find: Find, close: () => void, after?: () => void}} */ { verb, find, close, after },
  ) => {
    const [words, stop] = [WORDS[verb], new AbortController()];
    let [phase, read, done] = ["asking", 0, 0];
    /** @type {{id: string, message: string}[]} */
    const failures = [];
    const found = watch(self, (signal) =>
      find(signal, (count) => {
        read = count;
        self.redraw();
      }),
    );
    self.signal.addEventListener("abort", () => stop.abort());

    /** @param {string} id */
    async function apply(id) {
      try {
        await post(path`runs/${id}/${verb}`);
        done++;
      } catch (error) {
        if (error instanceof ApiError && error.status === 429) {
          await sleep(error.retryAfter, stop.signal);
          if (!stop.signal.aborted) await apply(id);
          return;
        }
        failures.push({ id, message: /** @type {Error} */ (error).message });
        if (error instanceof ApiError && error.passing) stop.abort();
      }
    }

    /** A thread's turns are retried oldest first, and cancelled newest first so that no queued one starts. @param {Api.Run[]} runs */
    async function begin(runs) {
      phase = "working";
      self.redraw();
      const ordered = verb === "retry" ? runs.toReversed() : runs;
      const lines = Map.groupBy(ordered, (run) =>
        run.thread === null ? run : JSON.stringify([run.tenant, run.graph, run.thread]),
      ).values();
      const work = async () => {
        for (const line of lines) {
          for (const { id } of line) if (!stop.signal.aborted) await apply(id);
          self.redraw();
        }
      };
      await Promise.all(Array.from({ length: AT_ONCE }, work));
      phase = "over";
      self.redraw();
      after?.();
      changed();
    }

    return () => {
      const { runs = [], notes = [] } = found.data ?? {};
      const total = counted(runs.length, "run");
      let text = `${words.done} ${number(done)} of ${total}.${phase === "over" && stop.signal.aborted ? " It was stopped before the rest." : ""}`;
      if (phase === "asking")
        text = !found.data
          ? `Finding the runs… ${number(read)} read.`
          : runs.length
            ? `${words.verb} ${total}?`
            : "No run matches.";
      const refused = failures
        .slice(0, 5)
        .map(({ id, message }) => h("li", h("a.link", { href: toRun(id) }, id), ` ${clipped(message)}`));
      return h(
        "div.stack",
        h("p.strong", { role: "status" }, text),
        phase === "asking"
          ? runs.length > 0 && h("p.muted", words.effect)
          : h(
              "div.wide",
              meter(runs.length, [
                ["green", done],
                ["red", failures.length],
              ]),
            ),
        notes.map((note) => callout("amber", "info", note)),
        complaint(found.error),
        failures.length > 0 &&
          callout("red", "warning", [
            h("p.strong", `${counted(failures.length, "request")} failed.`),
            h("ul", refused),
          ]),
        h(
          "footer.row.end",
          phase === "working"
            ? button("Stop", () => stop.abort(), { key: "leave" })
            : button(phase === "over" ? "Close" : "Go back", close, { key: "leave" }),
          phase === "asking" &&
            runs.length > 0 &&
            button(`${words.verb} ${total}`, () => begin(runs), { look: verb === "cancel" ? "danger" : "primary" }),
        ),
      );
    };
  },
);

/** @param {Verb} verb @param {Api.Run[]} runs @param {() => void} after */
export function onChosen(verb, runs, after) {
  openDialog(`${WORDS[verb].verb} the selected runs`, (close) =>
    Bulk({ verb, close, after, find: async () => ({ runs, notes: [] }) }),
  );
}

/** @param {Verb} verb @param {Record<string, string>} query The query of the list's URL. */
export function onMatching(verb, query) {
  /** @type {Find} */
  async function find(signal, progress) {
    const { runs: all, read, next } = await scan(filterOf(query), { want: MOST, read: READ, signal, progress });
    // To retry a delivery posts old news, and to cancel one loses news.
    const named = query.graph || query.cause?.startsWith(`${WEBHOOK_GRAPH} `);
    const runs = all.filter((run) => applies(verb, run) && (named || run.graph !== WEBHOOK_GRAPH));
    const notes = [];
    if (next !== null)
      notes.push(
        `This covers the newest ${number(read)} ${query.status} runs, and there are more. Do it again for the rest, or use “orchestrator runs ${verb}”.`,
      );
    if (!named && runs.length < all.length)
      notes.push("Webhook deliveries are left out. Select them in the list to include them.");
    return { runs, notes };
  }
  openDialog(`${WORDS[verb].verb} the runs that match`, (close) => Bulk({ verb, close, find }));
}
