// The open questions of all runs.

import { get } from "../lib/api.js";
import { component, h } from "../lib/dom.js";
import { counted, number } from "../lib/format.js";
import { watch } from "../lib/live.js";
import { amended, go } from "../lib/router.js";
import { GraphChoice } from "../ui/graph-choice.js";
import { empty, heading, loaded } from "../ui/parts.js";
import { Questions } from "../ui/questions.js";

const READ = 500;

export const Inbox = component(
  (self, /** @type {{query: Record<string, string>}} */ { query: { graph = "", after } }) => {
    /** @type {import("../ui/questions.js").Watched} */
    const questions = watch(self, (signal) => get("interrupts", { graph, after, limit: READ }, signal), 2);
    const none = h(
      "div.card",
      empty("done", "Nothing is waiting for an answer", "New questions appear here by themselves."),
    );
    return () => {
      const { items = [], next = null } = questions.data ?? {};
      const about =
        next || after
          ? `There are more than ${number(READ)} questions. These are ${number(items.length)} of them, by deadline.`
          : `${counted(items.length, "open question")}${items.length > 1 ? ", the most urgent first" : ""}`;
      return h(
        "div.column",
        heading("Inbox", {
          about: questions.data ? about : "Loading…",
          actions: GraphChoice({
            chosen: graph,
            none: "All graphs",
            choose: (name) => go(amended({ graph: name, after: null })),
          }),
        }),
        loaded(questions, () => Questions({ questions, linked: true, none })),
        h(
          "div.row.end",
          after && h("a.button", { href: amended({ after: null }) }, "The first questions"),
          next && h("a.button", { href: amended({ after: next }) }, "The next questions"),
        ),
      );
    };
  },
);
