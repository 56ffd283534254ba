// One thread as a conversation, with a box for the next message.

import { get, path, post } from "../lib/api.js";
import { act, component, h, withText } from "../lib/dom.js";
import { clipped } from "../lib/format.js";
import { watch } from "../lib/live.js";
import { amended, to, toGraph } from "../lib/router.js";
import { may, session } from "../lib/session.js";
import { inputFor } from "../model/messages.js";
import { isOver } from "../model/runs.js";
import { confirm, sender, submitButton } from "../ui/dialog.js";
import { icon } from "../ui/icons.js";
import { button, complaint, empty, heading, loaded, tabs } from "../ui/parts.js";
import { askToStart, randomId } from "../ui/start-run.js";
import { Turn } from "../ui/turn.js";
import { Fetched } from "../ui/value.js";

const TURNS = 10;

/** Messages that are not sent yet, so that one can look at a run or the state and come back. @type {Map<string, string>} */
const drafts = new Map();

const Composer = component(
  (
    self,
    /** @type {{graph: Api.Graph, thread: string, tenant?: string, busy?: Api.Run}} */ { graph, thread, tenant },
  ) => {
    const sending = sender(self);
    const key = JSON.stringify([session.caller.name, graph.name, thread, tenant]);
    let [text, id] = [drafts.get(key) ?? "", randomId()];
    const oninput = withText((typed) => {
      [text, id] = [typed, randomId()];
      drafts.set(key, text);
      self.redraw();
    });
    const onsubmit = sending.submit(async () => {
      const sent = text;
      await post(path`graphs/${graph.name}/runs`, {
        input: inputFor(graph.input_schema, sent),
        thread,
        tenant,
        run_id: id,
        stream: true,
      });
      if (text === sent) text = "";
      if (drafts.get(key) === sent) drafts.delete(key);
      scrollTo(0, document.body.scrollHeight);
    });
    /** @param {KeyboardEvent} event */
    function onkeydown(event) {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      self.element.querySelector("form")?.requestSubmit();
    }
    /** @param {Api.Run} run */
    const stop = (run) =>
      confirm("Stop this turn?", "Its run is cancelled. The thread keeps what was said.", {
        verb: "Stop turn",
        danger: true,
        action: () => post(path`runs/${run.id}/cancel`),
      });
    return ({ busy }) => {
      if (inputFor(graph.input_schema, "") === undefined) {
        return h(
          "div.composer",
          button(
            "Start the next turn",
            () => askToStart("Start the next turn", graph.name, async () => ({ thread, tenant })),
            { look: "primary" },
          ),
        );
      }
      const placeholder = busy ? "Queue a message" : `Message ${graph.name}`;
      return h(
        "form.composer",
        { onsubmit },
        complaint(sending.error),
        h(
          "div.composer-box",
          h("textarea", {
            rows: 1,
            required: true,
            "aria-label": "Next message",
            placeholder,
            value: text,
            oninput,
            onkeydown,
          }),
          busy && may("cancel") && button("Stop", () => stop(busy)),
          submitButton([icon("send"), "Send"], sending.busy),
        ),
      );
    };
  },
);

/** Keep the page at its end while it grows, unless the reader has scrolled up. @param {Self} self */
function followTheEnd({ element, signal }) {
  let [atEnd, top] = [true, 0];
  const onScroll = () => {
    atEnd = scrollY + innerHeight > document.body.scrollHeight - 40 || (atEnd && scrollY >= top);
    top = scrollY;
  };
  addEventListener("scroll", onScroll, { signal });
  const observer = new ResizeObserver(
    () => atEnd && element.querySelector(".turn") && scrollTo(0, document.body.scrollHeight),
  );
  observer.observe(document.body);
  signal.addEventListener("abort", () => observer.disconnect());
}

export const Thread = component(
  (
    self,
    /** @type {{graph: string, thread: string, query: Record<string, string>}} */ {
      graph: name,
      thread,
      query: { tenant },
    },
  ) => {
    let limit = TURNS;
    /** @type {import("../lib/live.js").Watched<Api.Page<Api.Run>>} */
    const turns = watch(
      self,
      (signal) => get("runs", { graph: name, thread, tenant, limit }, signal),
      ({ items }) => (items.every(isOver) ? 2 : 0.5),
    );
    /** @type {import("../lib/live.js").Watched<Api.Graph>} */
    const graph = watch(self, (signal) => get(path`graphs/${name}`, {}, signal));
    const earlier = act(self, () => {
      limit = Math.min(limit + TURNS, 1000);
      turns.refresh();
    });
    /** Once a turn is shown it stays, so that a new one does not take away what is being read. @type {Map<string, Api.Run>} */
    const shown = new Map();
    followTheEnd(self);

    return ({ query }) => {
      const { items = [], next = null } = turns.data ?? {};
      const oldest = next ? (items.at(-1)?.created ?? 0) : 0;
      for (const [id, run] of shown) if (run.created >= oldest || !isOver(run)) shown.delete(id);
      for (const run of items) shown.set(run.id, run);
      const runs = [...shown.values()].sort((one, other) => one.created - other.created);
      limit = Math.min(Math.max(limit, runs.length), 1000);
      const onState = query.tab === "state";
      const none = empty(
        "threads",
        "No turns are stored",
        "A new thread begins with its first message. An old one still has its state.",
      );
      const conversation = () => [
        next && button("Show earlier turns", earlier, { look: "quiet" }),
        runs.length ? runs.map((run) => Turn({ key: run.id, run, refresh: turns.refresh, linked: true })) : none,
      ];
      const state = () =>
        Fetched({
          route: path`graphs/${name}/threads/${thread}`,
          query: { tenant },
          field: "state",
          name: "state",
          version: items[0]?.updated,
        });
      return h(
        "div.column",
        heading(h("span.id", clipped(thread)), {
          trail: [
            ["Threads", to("threads")],
            [name, to("threads", { graph: name, tenant })],
          ],
          about: tenant && `A thread of the tenant ${tenant}`,
          actions: h("a.button", { href: toGraph(name) }, icon("graphs"), "Graph"),
        }),
        tabs("Views of the thread", [
          { label: "Conversation", href: amended({ tab: null }), current: !onState },
          { label: "State", href: amended({ tab: "state" }), current: onState },
        ]),
        graph.error && !graph.data
          ? h(
              "div.card",
              loaded(graph, () => null),
            )
          : onState
            ? h("div.card", state())
            : h("div.card.chat", loaded(turns, conversation)),
        !onState &&
          may("submit") &&
          graph.data &&
          Composer({ graph: graph.data, thread, tenant, busy: runs.find((run) => !isOver(run)) }),
      );
    };
  },
);
