// One run as a conversation: its input, what its agents do as they do it, its questions and how it ended.

import { ApiError, get, path } from "../lib/api.js";
import { component, h } from "../lib/dom.js";
import { clipped, counted, spending } from "../lib/format.js";
import { follow, watch } from "../lib/live.js";
import { toRun } from "../lib/router.js";
import { messagesOf } from "../model/messages.js";
import { isOver } from "../model/runs.js";
import { Transcript } from "../model/transcript.js";
import { Messages } from "./conversation.js";
import { callout, complaint, loaded, when } from "./parts.js";
import { Questions } from "./questions.js";
import { badge } from "./status.js";
import { tree } from "./value.js";

/** @param {Api.Json} value @param {string} role @param {(all: import("../model/messages.js").Message[]) => typeof all} choose */
function said(value, role, choose = (all) => all) {
  const text = isPlain(value) ? value : isPlain(value?.messages) ? value.messages : null;
  const messages = text === null ? messagesOf(value) : [{ role, parts: [{ type: "text", text }] }];
  if (messages) return Messages({ entries: choose(messages).map((message) => ({ message })) });
  return value !== null && h("div.message", { "data-role": role }, h("div.said", tree(value)));
}

/** @param {Api.Json} value */
const isPlain = (value) => typeof value === "string";

/** What a graph that is no agent replied. Its result may be the whole conversation, of which this is the end. */
const Reply = component((self, /** @type {{id: string}} */ { id }) => {
  const reply = watch(self, (signal) => get(path`runs/${id}/result`, {}, signal));
  return () =>
    loaded(reply, ({ result }) =>
      said(result, "assistant", (all) => all.slice(all.findLastIndex(({ role }) => role === "user") + 1)),
    );
});

/** A turn that waits behind another holds no stream, so a thread has at most one. */
const Doings = component((self, /** @type {{run: Api.Run, refresh: () => unknown}} */ given) => {
  const [transcript, { id }] = [new Transcript(), given.run];
  let { run } = given;
  const stream = follow(
    self,
    path`runs/${id}/agent-events`,
    {},
    {
      version: () => run.updated,
      take(event) {
        transcript.take(event);
        if (event.node === null && run.status === "running") given.refresh();
      },
    },
  );
  return (props) => {
    run = props.run;
    const replaced = run.status === "succeeded" && stream.begun && !transcript.hasAgent;
    return [
      replaced ? Reply({ id }) : Messages({ entries: transcript.top.entries, status: run.status }),
      complaint(stream.error),
    ];
  };
});

export const Turn = component((self, /** @type {{run: Api.Run, refresh: () => unknown, linked?: boolean}} */ given) => {
  let { run } = given;
  const route = path`runs/${run.id}`;
  const input = watch(self, (signal) =>
    get(`${route}/input`, {}, signal).catch((error) => {
      if (error instanceof ApiError && error.status === 409) return { value: null }; // A fork has none.
      throw error;
    }),
  );
  const untilOver = () => (isOver(run) ? Infinity : 2);
  /** @type {import("../lib/live.js").Watched<Api.Usage>} */
  const usage = watch(self, (signal) => get(`${route}/usage`, {}, signal), untilOver);
  const questions = watch(
    self,
    async (signal) => (isOver(run) ? { items: [], next: null } : get(`${route}/interrupts`, {}, signal)),
    untilOver,
  );
  return (props) => {
    if (props.run.status !== run.status) queueMicrotask(() => [usage.refresh(), questions.refresh()]);
    run = props.run;
    const used = usage.data?.calls ? `${counted(usage.data.calls, "model call")} · ${spending(usage.data)}` : "";
    return h(
      "section.turn",
      loaded(input, ({ value }) => said(value, "user")),
      run.status !== "pending" && Doings({ run, refresh: props.refresh }),
      Questions({ questions }),
      run.status === "failed" &&
        run.error &&
        callout("red", "failed", `${run.error.type}: ${clipped(run.error.message, 1000)}`),
      h(
        "footer.turn-foot",
        run.status !== "succeeded" && badge(run.status),
        when(run.created),
        used && h("span", used),
        props.linked && h("a.link", { href: toRun(run.id) }, "Open the run"),
      ),
    );
  };
});
