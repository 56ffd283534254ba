// The form and the buttons that answer an interrupt. They come from the type of its answer.

import { h } from "../lib/dom.js";
import { ANY, resolved } from "../model/schema.js";
import { submitButton } from "./dialog.js";
import { field, jsonField, valueForm } from "./form.js";
import { icon } from "./icons.js";
import { button } from "./parts.js";

/** @param {Api.Interrupt} question */
export const isToolApproval = ({ info, answer_schema }) =>
  Boolean(answer_schema?.$defs?.Approval) && typeof info?.tool === "string";

/** @param {Api.Interrupt} question */
export const breakpointOf = ({ info, node, answer_schema }) =>
  !answer_schema &&
  ["before", "after"].find((side) => typeof info?.[side] === "string" && `/${node}`.endsWith(`/${info[side]}`));

/** `read` gets the `value` of the button that was pressed. @typedef {{view: (busy: boolean) => View, read: (pressed: string) => Api.Json}} AnswerForm */

/** @param {Self} self @param {Api.Interrupt} question @returns {AnswerForm} */
function toolApproval(self, { info }) {
  const place = { self, root: {}, depth: 0 };
  const edited = jsonField({}, { ...place, label: "Arguments", required: true }, info.arguments);
  const reason = field(
    { type: "string", description: "The model is told this." },
    { ...place, label: "Reason", required: false },
    undefined,
  );
  let action = "approve";
  const choose = (/** @type {string} */ chosen) => () => {
    // On the way back the focus returns to the button that was pressed. On Approve, one more Enter would approve.
    const target = chosen === "approve" ? `button[value=${action}]` : "form textarea";
    action = chosen;
    self.redraw();
    queueMicrotask(() => /** @type {HTMLElement | null} */ (self.element.querySelector(target))?.focus());
  };
  const back = button("Go back", choose("approve"));
  return {
    read: () => ({
      action,
      arguments: action === "edit" ? edited.read() : undefined,
      reason: action === "reject" ? reason.read() : undefined,
    }),
    view: (busy) =>
      ({
        approve: h(
          "div.answers",
          submitButton([icon("check"), "Approve"], busy),
          button("Edit", choose("edit"), { value: "edit", shape: "edit" }),
          button("Reject", choose("reject"), { value: "reject", shape: "close" }),
        ),
        edit: [edited.view(), h("div.answers", submitButton("Run with these arguments", busy), back)],
        reject: [
          reason.view(),
          h("div.answers", submitButton("Reject the call", busy, { "data-look": "danger" }), back),
        ],
      })[action],
  };
}

/** @param {Self} self @param {Api.Interrupt} question @returns {AnswerForm} */
export function answerForm(self, question) {
  if (isToolApproval(question)) return toolApproval(self, question);
  if (breakpointOf(question))
    return { read: () => null, view: (busy) => h("div.answers", submitButton("Continue", busy)) };
  const root = question.answer_schema ?? ANY;
  const schema = resolved(root, root);
  /** @type {(yes: string, no: string, busy: boolean) => View} */
  const verdicts = (yes, no, busy) =>
    h(
      "div.answers",
      submitButton([icon("check"), yes], busy, { value: "yes" }),
      submitButton([icon("close"), no], busy, { value: "no", "data-look": "" }),
    );
  if (schema.type === "boolean")
    return { read: (pressed) => pressed === "yes", view: (busy) => verdicts("Yes", "No", busy) };
  const verdict = ["approved", "approve"].find((name) => schema.properties?.[name]?.type === "boolean");
  if (verdict) {
    const { [verdict]: _, ...properties } = schema.properties;
    const rest = field({ ...schema, properties }, { self, root, label: "Answer", required: true, depth: 0 }, undefined);
    return {
      read: (pressed) => ({ [verdict]: pressed === "yes", ...rest.read() }),
      view: (busy) => [rest.view(), verdicts("Approve", "Reject", busy)],
    };
  }
  const form = valueForm(self, root, "Answer");
  return { read: form.read, view: (busy) => [form.view(), h("div.answers", submitButton("Send answer", busy))] };
}
