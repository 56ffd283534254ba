// What can be done to one run. Each action is offered only if the run's status and the caller's role allow it.

import { call, get, getValue, path, post, TooLarge } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { pretty, refuseMasks } from "../lib/json.js";
import { changed, watch } from "../lib/live.js";
import { go, to, toRun } from "../lib/router.js";
import { may } from "../lib/session.js";
import { isOver, WEBHOOK_GRAPH } from "../model/runs.js";
import { ANY } from "../model/schema.js";
import { ask, confirm } from "../ui/dialog.js";
import { field, jsonField, valueForm } from "../ui/form.js";
import { icon } from "../ui/icons.js";
import { button, iconButton, loaded } from "../ui/parts.js";
import { askToStart, notLoaded, randomId } from "../ui/start-run.js";
import { withToast } from "../ui/toast.js";
import { applies } from "./bulk.js";

/** @param {Api.Run} run @param {number | undefined} questions How many are open, once that is known. */
export function runActions(run, questions) {
  const [route, live] = [path`runs/${run.id}`, !isOver(run)];
  /** @type {(verb: string, done: string) => () => Promise<unknown>} */
  const atOnce = (verb, done) => () => withToast(() => post(`${route}/${verb}`), done).then(changed);
  /** The same request would pass a breakpoint that the run has reached since. */
  async function resume() {
    const { items } = await get(`${route}/interrupts`, { limit: 1 });
    if (items.length) throw new Error("The run has asked a question since. Answer that instead.");
    await post(`${route}/resume`);
  }
  const cancel = () =>
    confirm(
      "Cancel this run?",
      "Its tasks are stopped, and its open questions are withdrawn. A retry can take it up again.",
      {
        verb: "Cancel run",
        danger: true,
        done: "Cancelled the run.",
        action: () => post(`${route}/cancel`),
      },
    );
  const remove = () =>
    confirm("Delete this run?", "Its events and values go with it. This cannot be undone.", {
      verb: "Delete run",
      danger: true,
      done: "Deleted the run.",
      action: () => call("DELETE", route).then(() => go(to("runs"))),
    });
  const failed = run.progress?.failed ?? 0;
  const redo = () =>
    confirm(
      `Run ${counted(failed, "failed item")} again?`,
      "This starts a fork, which reuses the items that succeeded.",
      {
        verb: "Start fork",
        action: async () => go(toRun((await post(`${route}/fork`, { failed: true })).id)),
      },
    );
  const again = () =>
    askToStart(`Run ${run.graph} again`, run.graph, async (signal) => {
      const given = await getValue(`${route}/input`, {}, signal).catch((error) =>
        error.status === 409 ? {} : Promise.reject(error),
      );
      return { ...run, input: given.value };
    });
  return [
    may("signal") && live && button("Send signal", () => askForSignal(run), { shape: "signal" }),
    may("pause") &&
      run.status === "running" &&
      button("Pause", atOnce("pause", "No more tasks will start."), { key: "pause", shape: "pause" }),
    may("pause") &&
      run.status === "paused" &&
      questions === 0 &&
      button("Resume", () => withToast(resume, "Resumed the run.").then(changed), {
        key: "pause",
        shape: "play",
        look: "primary",
      }),
    may("cancel") && live && button("Cancel", cancel, { shape: "stopped" }),
    may("retry") &&
      applies("retry", run) &&
      button("Retry", atOnce("retry", "The run goes on."), { shape: "retry", look: "primary" }),
    may("fork") && !live && failed > 0 && button("Redo failed items", redo, { shape: "retry" }),
    may("fork") && h("a.button", { href: toRun(run.id, { tab: "steps" }) }, icon("fork"), "Fork"),
    may("submit") && !live && run.graph !== WEBHOOK_GRAPH && button("Run again", again, { shape: "play" }),
    may("administer") && !live && iconButton("trash", "Delete the run", remove),
  ];
}

/** @param {Api.Run} run */
function askForSignal(run) {
  ask("Send a signal", {
    verb: "Send signal",
    done: "Sent the signal.",
    body(self) {
      const awaited = run.waiting.find((wait) => wait.kind === "signal")?.name ?? undefined;
      const schema = { type: "string", description: "The run keeps the signal until a node receives it." };
      const name = field(schema, { self, root: {}, label: "Name", required: true, depth: 0 }, awaited);
      const [value, id] = [valueForm(self, ANY, "Value"), randomId()];
      return {
        view: () => [name.view(), value.view()],
        action: () => post(path`runs/${run.id}/signals/${name.read()}`, { value: value.read(), id }),
      };
    },
  });
}

/** A state that is left as it is does not travel, so its secrets and exact types stay. @param {Api.Run} run @param {number} step */
export function askToFork(run, step) {
  ask(`Fork from step ${step}`, {
    verb: "Start fork",
    body(self) {
      const editor = watch(self, async (signal) => {
        const { state } = may("state")
          ? await getValue(path`runs/${run.id}/state`, { step }, signal).catch(tooLarge)
          : { state: null };
        const place = { self, root: {}, label: "State", required: true, depth: 0 };
        return { text: pretty(state), form: state === null ? null : jsonField({}, place, state) };
      });
      return {
        view: () => [
          h("p.muted", "A new run goes on from after this step. This run stays as it is."),
          loaded(editor, ({ form }) => form?.view()),
        ],
        async action() {
          const { form, text } = editor.data ?? notLoaded();
          const state = form && pretty(form.read()) !== text ? form.read() : undefined;
          refuseMasks(state);
          go(toRun((await post(path`runs/${run.id}/fork`, { step, state })).id));
        },
      };
    },
  });
}

/** @param {Error} error */
const tooLarge = (error) => (error instanceof TooLarge ? { state: null } : Promise.reject(error));
