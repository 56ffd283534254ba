// Starts the console: signs in, and draws the navigation around the screen that the URL names.

import { ApiError, get, server, storedKey, storeKey } from "./lib/api.js";
import { act, component, h, render } from "./lib/dom.js";
import { worded } from "./lib/format.js";
import { outage, watch } from "./lib/live.js";
import { go, here, to } from "./lib/router.js";
import { loadSession, seesAll, session } from "./lib/session.js";
import { Fleet } from "./screens/fleet.js";
import { Graph, Graphs } from "./screens/graphs.js";
import { Inbox } from "./screens/inbox.js";
import { Run } from "./screens/run.js";
import { Runs } from "./screens/runs.js";
import { Schedules } from "./screens/schedules.js";
import { SignIn } from "./screens/sign-in.js";
import { Thread } from "./screens/thread.js";
import { Threads } from "./screens/threads.js";
import { icon } from "./ui/icons.js";
import { empty, heading, iconButton, loaded, unseen } from "./ui/parts.js";

const SECTIONS = /** @type {const} */ (["runs", "inbox", "threads", "graphs", "schedules", "fleet"]);
const THEME = "orchestrator theme";
const THEMES = ["system", "light", "dark"];

/** @param {string} theme */
function useTheme(theme) {
  document.documentElement.dataset.theme = theme;
  localStorage.setItem(THEME, theme);
}

/** @param {ReturnType<typeof here>} place */
function screen({ parts: [section, name, thread], query }) {
  if (section === "runs") return name ? Run({ key: name, id: name, query }) : Runs({ query });
  if (section === "inbox") return Inbox({ key: JSON.stringify(query), query });
  if (section === "threads" && thread)
    return Thread({ key: JSON.stringify([name, thread, query.tenant]), graph: name, thread, query });
  if (section === "threads") return Threads({ query });
  if (section === "graphs") return name ? Graph({ key: name, name }) : Graphs({});
  if (section === "schedules") return Schedules({ key: query.after, after: query.after });
  if (section === "fleet") return Fleet({});
  return [
    heading("Not found"),
    empty("search", "The console has no such page", null, h("a.button", { href: to("runs") }, "Go to the runs")),
  ];
}

const InboxCount = component((self) => {
  const open = watch(self, (signal) => get("interrupts", { limit: 99 }, signal), 5);
  return () => {
    const { items = [], next = null } = open.data ?? {};
    return (
      items.length > 0 &&
      h("span.count", { "data-tone": "amber" }, `${items.length}${next ? "+" : ""}`, unseen(" open"))
    );
  };
});

const Shell = component((self, /** @type {{signOut: () => void}} */ { signOut }) => {
  const { signal } = self;
  const focusHeading = () => self.element.querySelector("h1")?.focus({ preventScroll: true });
  let shown = here().parts.join("/");
  const navigate = act(self, () => {
    if (shown === here().parts.join("/")) return;
    shown = here().parts.join("/");
    scrollTo(0, 0);
    setTimeout(() => self.element.querySelector("main")?.contains(document.activeElement) || focusHeading());
  });
  addEventListener("hashchange", navigate, { signal });
  return () => {
    const place = here();
    const [section] = place.parts;
    const { caller, flower_url } = session;
    // Those who can only submit and answer come for the inbox.
    if (!section) go(to(caller.role === "user" ? "inbox" : "runs"), true);
    document.title = [place.parts.slice(1).at(-1), worded(section), "Orchestrator"].filter(Boolean).join(" · ");
    const theme = document.documentElement.dataset.theme ?? "";
    const nextTheme = THEMES[(THEMES.indexOf(theme) + 1) % THEMES.length];
    const links = SECTIONS.filter((name) => name !== "fleet" || seesAll()).map((name) =>
      h(
        "a",
        { href: to(name), "aria-current": name === section && "page" },
        icon(name),
        h("span", worded(name)),
        name === "inbox" && InboxCount({}),
      ),
    );
    return h(
      "div.shell",
      h(
        "header.side",
        h("button.button.skip", { type: "button", onclick: focusHeading }, "Skip to the content"),
        h("div.brand", h("img", { src: "console/icon.svg", alt: "" }), "Orchestrator"),
        h(
          "nav.menu",
          { "aria-label": "Sections" },
          links,
          flower_url &&
            h("a.outside", { href: flower_url, target: "_blank", rel: "noreferrer" }, icon("external"), "Flower"),
        ),
        h(
          "div.account",
          h(
            "div.account-text",
            h("span.strong.cut", caller.name),
            h("span.muted.cut", caller.role, caller.tenant !== null && ` of ${caller.tenant}`),
          ),
          iconButton(
            "theme",
            `The theme is ${theme}. Change it to ${nextTheme}.`,
            act(self, () => useTheme(nextTheme)),
          ),
          storedKey() && iconButton("leave", "Sign out", signOut),
        ),
      ),
      h(
        "main",
        h(
          "div.outage",
          { role: "status" },
          outage.message && [icon("spinner"), `${outage.message} Trying again. What you see may be out of date.`],
        ),
        section && screen(place),
      ),
    );
  };
});

const App = component((self) => {
  const signedIn = watch(self, loadSession);
  /** A key was revoked, or the host app's session has ended. */
  server.addEventListener("refused", () => signedIn.data && signedIn.refresh());
  outage.addEventListener("change", self.redraw);
  const signOut = () => {
    storeKey(null);
    location.reload();
  };
  return () => {
    const { data, error } = signedIn;
    if (data) return Shell({ signOut });
    for (const dialog of document.querySelectorAll("dialog")) dialog.close();
    if (error instanceof ApiError && error.status === 401) return SignIn({ retry: signedIn.refresh });
    return h(
      "main.alone",
      h("h1.unseen", "Orchestrator"),
      loaded(signedIn, () => null),
    );
  };
});

useTheme(localStorage.getItem(THEME) ?? "system");
render(/** @type {HTMLElement} */ (document.getElementById("app")), App({}));
