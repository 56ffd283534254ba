// Modal dialogs, and the handling of a form that is being sent.

import { component, h, newId, render } from "../lib/dom.js";
import { changed } from "../lib/live.js";
import { button, complaint } from "./parts.js";
import { toast } from "./toast.js";

/** @param {string} title @param {(close: () => void) => View} content */
export function openDialog(title, content) {
  const [dialog, id] = [document.createElement("dialog"), newId()];
  const close = () => dialog.close();
  dialog.setAttribute("aria-labelledby", id);
  dialog.addEventListener("close", () => {
    removeEventListener("hashchange", close);
    render(dialog, null);
    dialog.remove();
  });
  addEventListener("hashchange", close);
  document.body.append(dialog);
  render(dialog, [h("h2", { id }, title), content(close)]);
  dialog.showModal();
}

/** Runs a component's actions one at a time, and keeps the last one's error. @param {Self} self */
export function sender(self) {
  const state = {
    busy: false,
    error: /** @type {Error | undefined} */ (undefined),
    /** @param {() => unknown} action */
    async run(action) {
      if (state.busy) return;
      Object.assign(state, { busy: true, error: undefined });
      self.redraw();
      try {
        await action();
      } catch (error) {
        state.error = /** @type {Error} */ (error);
      }
      state.busy = false;
      self.redraw();
      changed();
    },
    /** A form's `submit` handler. @param {(submitter: HTMLButtonElement | null) => unknown} action */
    submit: (action) => (/** @type {SubmitEvent} */ event) => {
      event.preventDefault();
      state.run(() => action(/** @type {HTMLButtonElement | null} */ (event.submitter)));
    },
  };
  return state;
}

/** @param {View} label @param {boolean} busy @param {Props} props */
export const submitButton = (label, busy, props = {}) =>
  h("button.button", { type: "submit", "data-look": "primary", "aria-disabled": busy, ...props }, label);

/**
 * `body` sets the dialog's content up, and returns its view and what the main button does.
 * @typedef {{verb: string, danger?: boolean, done?: string, body: (self: Self) => {view: () => View, action: () => unknown}}} Asking
 */

const Ask = component((self, /** @type {Asking & {close: () => void}} */ { verb, danger, done, body, close }) => {
  const [sending, { view, action }] = [sender(self), body(self)];
  const onsubmit = sending.submit(async () => {
    await action();
    close();
    if (done) toast(done);
  });
  return () =>
    h(
      "form.stack",
      { onsubmit },
      view(),
      complaint(sending.error),
      h(
        "footer.row.end",
        button("Go back", close),
        submitButton(verb, sending.busy, danger ? { "data-look": "danger" } : {}),
      ),
    );
});

/** @param {string} title @param {Asking} asking */
export const ask = (title, asking) => openDialog(title, (close) => Ask({ ...asking, close }));

/** @param {string} title @param {string} text @param {Omit<Asking, "body"> & {action: () => unknown}} more */
export const confirm = (title, text, { action, ...more }) =>
  ask(title, { ...more, body: () => ({ view: () => h("p.muted", text), action }) });
