// Asks for an API key or, where a host app knows the callers, sends them there.

import { get, storedKey, storeKey } from "../lib/api.js";
import { component, h } from "../lib/dom.js";
import { watch } from "../lib/live.js";
import { sender, submitButton } from "../ui/dialog.js";
import { button, complaint, loaded } from "../ui/parts.js";

export const SignIn = component((self, /** @type {{retry: () => Promise<void>}} */ { retry }) => {
  const method = watch(self, async (signal) => (await fetch("console/sign-in.json", { signal })).json());
  const sending = sender(self);
  if (storedKey()) sending.error = new Error("The server no longer accepts your key.");
  storeKey(null);
  const onsubmit = sending.submit(async () => {
    const given = new FormData(/** @type {HTMLFormElement} */ (self.element.querySelector("form")));
    const key = String(given.get("key")).trim();
    const unknown = new Error("The server does not know this key.");
    if (!/^[!-~]+$/.test(key)) throw unknown;
    storeKey(key, given.has("lasting"));
    await get("caller").catch((error) => {
      storeKey(null);
      throw error.status === 401 ? unknown : error;
    });
    await retry();
  });
  const byKey = () =>
    h(
      "form.stack",
      { onsubmit },
      h(
        "label.field",
        h("span.field-name", "API key"),
        h("input", {
          type: "password",
          name: "key",
          required: true,
          autofocus: true,
          autocomplete: "current-password",
          placeholder: "orch_…",
        }),
      ),
      h("label.row", h("input", { type: "checkbox", name: "lasting" }), "Stay signed in on this device"),
      complaint(sending.error),
      submitButton("Sign in", sending.busy),
      h("p.muted.small", "An operator makes a key with ", h("code", "orchestrator keys create")),
    );
  const byHost = () =>
    h(
      "div.stack",
      h("p.muted", "Sign in to the app that this console is a part of, and then come back."),
      button("Try again", retry, { look: "primary" }),
    );
  return () =>
    h(
      "main.alone",
      h(
        "div.card.sign-in",
        h("img", { src: "console/icon.svg", alt: "" }),
        h("h1", "Sign in to Orchestrator"),
        loaded(method, ({ keys }) => (keys ? byKey() : byHost())),
      ),
    );
});
