// Open interrupts, each with the form for its answer. One that is settled while it is shown says by whom.

import { ApiError, get, path, post } from "../lib/api.js";
import { act, component, h } from "../lib/dom.js";
import { clipped, counted, moment, now, relative, worded } from "../lib/format.js";
import { isContainer, isObject } from "../lib/json.js";
import { readEvents, watch } from "../lib/live.js";
import { toRun } from "../lib/router.js";
import { may, session } from "../lib/session.js";
import { isOver } from "../model/runs.js";
import { answerForm, breakpointOf, isToolApproval } from "./answer-form.js";
import { sender } from "./dialog.js";
import { icon } from "./icons.js";
import { button, callout, complaint, loaded } from "./parts.js";
import { Text } from "./text.js";
import { tree } from "./value.js";

const PAGE = 20;
const TITLE_KEYS = ["question", "title", "prompt", "message"];

/** A title, and the rest of what was asked. @param {Api.Interrupt} question @returns {[string, Api.Json]} */
function wording(question) {
  const { info, node } = question;
  if (isToolApproval(question)) return [`Run the tool ${info.tool}?`, info.arguments];
  if (breakpointOf(question)) return [`Breakpoint ${breakpointOf(question)} ${node}`, null];
  if (typeof info === "string" && info && info.length <= 300) return [info, null];
  const key = isObject(info) && TITLE_KEYS.find((name) => typeof info[name] === "string" && info[name].length <= 300);
  if (!key) return [`A question from ${node}`, info];
  const { [key]: title, ...rest } = info;
  return [title, rest];
}

/** A small object as labelled lines, and anything else as a tree. @param {Api.Json} value @param {boolean} literal Whether to keep its names as they are, and its empty texts. */
function particulars(value, literal = false) {
  const plain = (/** @type {Api.Json} */ each) => {
    if (typeof each === "string") return each ? Text({ text: each, short: 1000 }) : h("span.muted", "An empty text");
    if (typeof each === "boolean") return each ? "Yes" : "No";
    return isContainer(each) ? tree(each) : JSON.stringify(each);
  };
  if (!isObject(value) || Object.keys(value).length > 20) return value !== null && h("div.particulars", plain(value));
  const pairs = Object.entries(value).filter(([, each]) => literal || each !== "");
  return (
    pairs.length > 0 &&
    h(
      "dl.particulars",
      pairs.map(([name, each]) => h("div", h("dt", clipped(literal ? name : worded(name))), h("dd", plain(each)))),
    )
  );
}

/** How an interrupt was settled. `sent` says what became of this page's own answer, if it gave one. */
const Outcome = component((self, /** @type {{question: Api.Interrupt, sent?: "taken" | "refused"}} */ { question }) => {
  const outcome = watch(self, async (signal) => {
    const query = { kind: "interrupt_answered", node: question.node, follow: false };
    /** @type {Api.Event | undefined} */
    let answered;
    for await (const batch of readEvents(path`runs/${question.run_id}/events`, query, signal)) {
      answered = batch.findLast((event) => event.data.id === question.id) ?? answered;
    }
    return {
      answered,
      run: answered ? undefined : /** @type {Api.Run} */ (await get(path`runs/${question.run_id}`, {}, signal)),
    };
  });
  return ({ sent }) =>
    loaded(outcome, ({ answered, run }) => {
      const { by, answer = null, expired } = answered?.data ?? {};
      const own = sent === "taken" && by === session.caller.name;
      let text =
        run && isOver(run)
          ? `The run is over: it has ${run.status === "cancelled" ? "been " : ""}${run.status}.`
          : "This question is no longer in the list.";
      if (expired) text = "Nobody answered in time, so the default applied.";
      else if (answered) text = own ? "Your answer is in." : `${by ?? "Someone else"} answered${sent ? " first" : ""}.`;
      const body = [h("p.strong", text, sent === "refused" && " Your answer was not used."), particulars(answer)];
      return callout(own ? "green" : sent ? "amber" : "grey", own ? "done" : "info", body, null, { role: "status" });
    });
});

/** Enter in a field would press the first button, which approves. @param {KeyboardEvent} event */
function onkeydown(event) {
  if (event.key === "Enter" && event.target instanceof HTMLInputElement) event.preventDefault();
}

/**
 * The forms that were typed into and are still open, so that one can look at the run and come back. A form redraws
 * through `host`, which is whichever component shows it now.
 * @type {Map<string, {host: Self, form: import("./answer-form.js").AnswerForm}>}
 */
const drafts = new Map();

/** @param {Api.Interrupt} question */
const keyOf = ({ run_id, id }) => `${run_id}/${id}`;

const Question = component(
  (
    self,
    /** @type {{question: Api.Interrupt, open: boolean, linked: boolean, refresh: () => Promise<void>}} */ given,
  ) => {
    const { id, run_id } = given.question;
    const [sending, [title, rest]] = [sender(self), wording(given.question)];
    // A new run can have the id of a deleted one, and ask something else.
    const key = JSON.stringify([session.caller.name, keyOf(given.question), given.question.info]);
    const host = Object.assign(drafts.get(key)?.host ?? {}, self);
    const form = drafts.get(key)?.form ?? answerForm(host, given.question);
    const oninput = () => drafts.set(key, { host, form });
    /** @type {"taken" | "refused" | undefined} */
    let sent;
    const onsubmit = sending.submit(async (pressed) => {
      const answers = { [id]: form.read(pressed?.value ?? "") };
      try {
        await post(path`runs/${run_id}/resume`, { answers });
        sent = "taken";
      } catch (error) {
        if (error instanceof ApiError && error.status === 409) sent = "refused";
        throw error;
      } finally {
        await given.refresh();
        self.element.querySelector("article")?.focus({ preventScroll: true });
      }
    });
    let height = 0;
    return ({ question, open, linked }) => {
      if (!open) drafts.delete(key);
      // In the inbox a settled question keeps its height, or a second tap could land on the next one's button.
      height = open || !linked ? 0 : height || (self.element.querySelector("article")?.offsetHeight ?? 0);
      const { deadline, refusal, graph, node } = question;
      const due =
        deadline !== null &&
        h(
          "span.badge",
          { "data-tone": deadline - now() < 3600 ? "red" : "grey", title: moment(deadline) },
          icon("clock"),
          `Due ${relative(deadline)}`,
        );
      const answer = may("answer")
        ? h("form.stack", { onsubmit, onkeydown, oninput }, complaint(sending.error), form.view(sending.busy))
        : h("p.muted", "Your role cannot answer.");
      return h(
        "article.card.question",
        { tabindex: -1, "aria-label": title, "data-open": open, style: { "min-height": `${height}px` } },
        h(
          "header.row.apart",
          h("span.muted.cut", linked ? [graph, " · ", h("a.link", { href: toRun(run_id) }, run_id)] : node),
          open && due,
        ),
        h("h2", title),
        particulars(rest, isToolApproval(question)),
        open && refusal && callout("amber", "warning", `The last answer was refused: ${clipped(refusal, 1000)}`),
        open ? answer : Outcome({ question, sent }),
      );
    };
  },
);

/** @typedef {import("../lib/live.js").Watched<Api.Page<Api.Interrupt>>} Watched */

/** The most urgent come first. A later one is added at the end, so that nothing moves under a finger. */
export const Questions = component((self, /** @type {{questions: Watched, linked?: boolean, none?: View}} */ _) => {
  /** @type {Map<string, Api.Interrupt>} */
  const shown = new Map();
  let room = PAGE;
  const more = act(self, () => {
    room += PAGE;
  });
  return ({ questions, linked = false, none }) => {
    const urgent = (questions.data?.items ?? []).toSorted(
      (one, other) => (one.deadline ?? 1e15) - (other.deadline ?? 1e15),
    );
    const open = new Map(urgent.map((each) => [keyOf(each), each]));
    let count = [...shown.keys()].filter((key) => open.has(key)).length;
    for (const [key, each] of open) if (shown.has(key) || count++ < room) shown.set(key, each);
    const left = [...open.keys()].filter((key) => !shown.has(key)).length;
    return [
      [...shown].map(([key, question]) =>
        Question({ key, question, linked, open: open.has(key), refresh: questions.refresh }),
      ),
      left > 0 &&
        button(`Show more of ${questions.data?.next ? "over " : ""}${counted(left, "other question")}`, more, {
          key: "more",
        }),
      !open.size && none,
    ];
  };
});
