// Who is signed in, and what the server lets them do.

import { get } from "./api.js";

export const session = {
  caller: /** @type {Api.Caller} */ ({ name: "", role: "viewer", tenant: null }),
  allowed: /** @type {string[]} */ ([]),
  flower_url: /** @type {string | null} */ (null),
};

/** @param {AbortSignal} signal */
export async function loadSession(signal) {
  const caller = await get("caller", {}, signal);
  return Object.assign(session, { caller }, await get("server", {}, signal));
}

/** @param {"submit" | "answer" | "signal" | "cancel" | "retry" | "pause" | "fork" | "state" | "administer"} action */
export function may(action) {
  const { role } = session.caller;
  if (["submit", "answer", "signal"].includes(action)) return role !== "viewer";
  return role === "admin" || session.allowed.includes(action);
}

/** Whether the caller reaches all tenants, and so the fleet. */
export const seesAll = () => session.caller.tenant === null;
