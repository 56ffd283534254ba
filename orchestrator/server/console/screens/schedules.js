// The schedules, with their next tick and their last runs.

import { call, get, path, post } from "../lib/api.js";
import { component, h } from "../lib/dom.js";
import { counted, duration, moment, relative } from "../lib/format.js";
import { changed, watch } from "../lib/live.js";
import { toGraph, toRun } from "../lib/router.js";
import { may } from "../lib/session.js";
import { confirm } from "../ui/dialog.js";
import { button, empty, heading, iconButton, loaded, pageLinks, table, unseen, when } from "../ui/parts.js";
import { badge, mark, statusOf } from "../ui/status.js";
import { withToast } from "../ui/toast.js";

const PAGE = 25;

const LastRuns = component((self, /** @type {{schedule: Api.Schedule}} */ { schedule: { name, tenant, graph } }) => {
  /** @type {import("../lib/live.js").Watched<Api.Page<Api.Run>>} */
  const runs = watch(self, (signal) => get("runs", { label: `schedule=${name}`, graph, tenant, limit: 5 }, signal), 5);
  return () => {
    const own = runs.data?.items.filter((run) => run.tenant === tenant);
    if (!own?.length) return h("span.muted", own ? "None stored" : runs.error ? "Not loaded" : "…");
    const link = (/** @type {Api.Run} */ run) =>
      h(
        "a.icon-button",
        { key: run.id, href: toRun(run.id), "aria-label": `${statusOf(run.status).label}, ${relative(run.created)}` },
        mark(run.status),
      );
    return [h("span.history", own.toReversed().map(link)), h("span.muted.sub", when(own[0].created))];
  };
});

/** @param {Api.Schedule} schedule */
function actions({ name, tenant, status, declared }) {
  const route = path`schedules/${name}`;
  /** @type {(verb: string, done: string) => () => Promise<unknown>} */
  const atOnce = (verb, done) => () =>
    withToast(() => post(`${route}/${verb}`, undefined, { tenant }), done).then(changed);
  const trigger = () =>
    confirm(`Run ${name} now?`, "This starts one extra run. The schedule's ticks stay as they are.", {
      verb: "Start run",
      done: "Started a run.",
      action: () => post(`${route}/trigger`, undefined, { tenant }),
    });
  const remove = () =>
    confirm(`Delete ${name}?`, "It starts no more runs. Those that it has started stay.", {
      verb: "Delete schedule",
      danger: true,
      done: "Deleted the schedule.",
      action: () => call("DELETE", route, { query: { tenant } }),
    });
  return h(
    "div.row.end",
    (!declared || status === "undeclared") && iconButton("trash", `Delete ${name}`, remove),
    button("Run now", trigger, { shape: "play" }),
    status === "paused"
      ? button("Resume", atOnce("resume", `Resumed ${name}.`), { key: "pause", shape: "retry" })
      : button("Pause", atOnce("pause", `Paused ${name}.`), { key: "pause", shape: "pause" }),
  );
}

/** @param {Api.Schedule} schedule */
function row(schedule) {
  const { name, tenant, graph, cron, zone, every, status, next, queued, last_tick, last_skipped } = schedule;
  const skipped =
    last_skipped !== null && last_skipped > (last_tick ?? 0) && `Skipped a tick ${relative(last_skipped)}`;
  return h(
    "tr",
    { key: `${tenant} ${name}` },
    h(
      "td.lead",
      h("span.strong", name),
      h("span.muted.sub", h("a.link", { href: toGraph(graph) }, graph), tenant !== null && ` of ${tenant}`),
    ),
    h("td", badge(status), status === "undeclared" && h("span.muted.sub", "No live coordinator declares it")),
    h(
      "td",
      { "data-label": "When" },
      cron ? [h("code", cron), h("span.muted.sub", zone)] : `Every ${duration(every ?? 0)}`,
    ),
    h(
      "td",
      { "data-label": "Next" },
      next === null ? h("span.muted", "None") : [when(next), h("span.muted.sub", moment(next))],
      queued > 0 && h("span.sub", `${counted(queued, "tick")} queued`),
      skipped && h("span.muted.sub", skipped),
    ),
    h("td", { "data-label": "Last" }, LastRuns({ schedule })),
    h("td.actions", may("administer") && actions(schedule)),
  );
}

export const Schedules = component((self, /** @type {{after?: string}} */ { after }) => {
  /** @type {import("../lib/live.js").Watched<Api.Page<Api.Schedule>>} */
  const page = watch(self, (signal) => get("schedules", { after, limit: PAGE }, signal), 3);
  const none = empty(
    "schedules",
    "No schedules",
    "Declare a Schedule beside your graphs, or store one with: orchestrator schedules put",
  );
  return () => [
    heading("Schedules"),
    h(
      "div.card",
      loaded(page, ({ items }) =>
        items.length
          ? table(
              "schedules",
              ["Schedule", "Status", "When", "Next run", "Last runs", unseen("Actions")],
              items.map(row),
            )
          : none,
      ),
    ),
    pageLinks(after, page.data?.next),
  ];
});
