// The open questions of all runs.

import { get } from "../lib/api.js";
import { component, h } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { watch } from "../lib/live.js";
import { amended, go } from "../lib/router.js";
import { GraphChoice } from "../ui/graph-choice.js";
import { empty, heading, loaded, pageLinks } from "../ui/parts.js";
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
      const next = questions.data?.next;
      const about =
        next || after
          ? `There are more than ${number(READ)} questions. These are some, by deadline.`
          : "The most urgent come first.";
      return h(
        "div.column",
        heading("Inbox", {
          about,
          actions: GraphChoice({
            chosen: graph,
            none: "All graphs",
            choose: (name) => go(amended({ graph: name, after: null })),
          }),
        }),
        loaded(questions, () => Questions({ questions, linked: true, none })),
        pageLinks(after, next),
      );
    };
  },
);
