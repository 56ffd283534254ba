// The fleet: what is wrong, how busy it is, and its processes, queues and limits.

import { get } from "../lib/api.js";
import { component, h, withText } from "../lib/dom.js";
import { counted, duration, now, number } from "../lib/format.js";
import { watch } from "../lib/live.js";
import { to, toRun } from "../lib/router.js";
import { session } from "../lib/session.js";
import { Chart } from "../ui/chart.js";
import { icon } from "../ui/icons.js";
import { callout, card, empty, heading, loaded, meter, table } from "../ui/parts.js";
import { badge } from "../ui/status.js";

const KEPT_SECONDS = 900;
const TONES = ["blue", "amber", "green", "grey"];

/** They outlast a visit to another screen. @type {{time: number, runs: Record<string, number>, waiting: Map<string, number>}[]} */
let samples = [];

/** @param {Api.Fleet} fleet */
function sample(fleet) {
  const latest = {
    time: now(),
    runs: fleet.runs,
    waiting: new Map(fleet.queues.map(({ name, waiting }) => [name, waiting])),
  };
  samples = [...samples.filter(({ time }) => time > latest.time - KEPT_SECONDS), latest];
  return fleet;
}

/** @param {Api.Fleet} fleet */
function charts({ queues }) {
  const times = samples.map(({ time }) => time);
  const busiest = queues
    .toSorted((one, other) => other.waiting - one.waiting)
    .slice(0, TONES.length)
    .map(({ name }) => name)
    .sort();
  const waiting = busiest.map((name, n) => ({
    name,
    tone: TONES[n],
    values: samples.map((each) => each.waiting.get(name) ?? 0),
  }));
  /** @type {(name: string, tone: string) => import("../ui/chart.js").Series} */
  const level = (name, tone) => ({ name, tone, values: samples.map(({ runs }) => runs[name]) });
  /** Runs also expire and are retried, so this is a change in the count, and not a rate of endings. @type {typeof level} */
  const growth = (name, tone) => ({
    name,
    tone,
    values: samples.map(({ runs }) => Math.max(runs[name] - samples[0].runs[name], 0)),
  });
  return h(
    "div.charts",
    Chart({ title: "Tasks waiting for a worker", times, series: waiting }),
    Chart({
      title: "Unfinished runs",
      times,
      series: [level("running", "blue"), level("paused", "amber"), level("pending", "grey")],
    }),
    Chart({ title: "Rise in finished runs", times, series: [growth("succeeded", "green"), growth("failed", "red")] }),
  );
}

/** @param {Api.Fleet} fleet */
function totals({ members, queues, runs }) {
  const workers = members.filter(({ role }) => role === "worker");
  const sum = (/** @type {number[]} */ amounts) => amounts.reduce((total, each) => total + each, 0);
  /** @type {(label: string, amount: number, href?: string) => View} */
  const total = (label, amount, href) =>
    h(
      href ? "a.card.total" : "div.card.total",
      { href },
      h("span.muted", label),
      h("span.total-figure", number(amount)),
    );
  return h(
    "div.totals",
    total("Coordinators", members.length - workers.length),
    total("Workers", workers.length),
    total("Slots", sum(workers.map(({ slots }) => slots))),
    total("Waiting tasks", sum(queues.map(({ waiting }) => waiting))),
    total("Running runs", runs.running, to("runs", { status: "running" })),
    total("Failed runs", runs.failed, to("runs", { status: "failed" })),
  );
}

/** @param {Api.Fleet["members"][0]} member */
const memberRow = ({ id, role, queues, slots, graphs, trouble }) =>
  h(
    "tr",
    { key: id },
    h("td.lead", h("span.id", id), trouble && h("span.muted.sub", trouble)),
    h("td", trouble ? badge("undeclared", "Lost slots") : badge("active", "Alive")),
    h("td", role),
    h("td", { "data-label": queues.length > 0 && "Queues" }, queues.join(", ")),
    h("td", { "data-label": role === "worker" && "Slots" }, role === "worker" && number(slots)),
    h("td.muted", { title: graphs.join(", ") }, counted(graphs.length, "graph")),
  );

/** @param {Api.Fleet["queues"][0]} queue */
const queueRow = ({ name, waiting, slots }) =>
  h(
    "tr",
    { key: name },
    h("td.lead", name),
    h("td", { "data-label": "Waiting" }, number(waiting)),
    h("td", { "data-label": "Slots" }, slots ? number(slots) : badge("failed", "No worker")),
  );

const Limits = component((self) => {
  let tenant = "";
  /** @type {import("../lib/live.js").Watched<Api.Page<Api.Limit>>} */
  const limits = watch(self, (signal) => get("limits", { tenant, limit: 1000 }, signal), 2);
  const onchange = withText((name) => {
    tenant = name.trim();
    limits.refresh();
  });
  /** @type {(used: number, most: number | null, what: string) => View} */
  const use = (used, most, what) =>
    most !== null &&
    h(
      "div.row",
      meter(most, [[used < most ? "blue" : "amber", used]]),
      `${number(used)} of ${number(most)} ${what}`,
      used >= most && badge("waiting", "Full"),
    );
  const row = (/** @type {Api.Limit} */ each) =>
    h(
      "tr",
      h(
        "td.lead",
        each.name,
        h("span.muted.sub", each.graphs.join(", "), each.per_tenant && ` · for ${tenant || "runs with no tenant"}`),
      ),
      h(
        "td",
        use(each.running, each.concurrency, "running"),
        use(each.started, each.rate, `starts in ${duration(each.per, 1)}`),
      ),
    );
  return () =>
    card(
      "Limits",
      loaded(limits, ({ items }) =>
        items.length
          ? table("limits", ["Limit", "In use"], items.map(row))
          : empty("fleet", "No graph declares a limit"),
      ),
      (tenant || limits.data?.items.some((each) => each.per_tenant)) &&
        h("input", { "aria-label": "The tenant whose limits are shown", placeholder: "Tenant", onchange }),
    );
});

/** @param {Api.Fleet["stranded"][0]} stranded */
const strandedRows = ({ graph, total, reasons }) =>
  Object.entries(reasons).map(([id, reason]) =>
    h(
      "tr",
      { key: id },
      h("td.lead", h("a.row-link.id", { href: toRun(id) }, id)),
      h("td", graph, h("span.muted.sub", `${number(total)} in all`)),
      h("td", reason),
    ),
  );

export const Fleet = component((self) => {
  /** @type {import("../lib/live.js").Watched<Api.Fleet>} */
  const fleet = watch(self, async (signal) => sample(await get("status", {}, signal)), 2);
  return () => {
    const { flower_url } = session;
    const healthy = fleet.data && !fleet.data.problems.length;
    return [
      heading("Fleet", {
        beside:
          fleet.data &&
          (healthy ? badge("active", "Working") : badge("failed", counted(fleet.data.problems.length, "problem"))),
        about: "The charts show what this page has sampled while it was open.",
        actions:
          flower_url &&
          h("a.button", { href: flower_url, target: "_blank", rel: "noreferrer" }, icon("external"), "Open Flower"),
      }),
      loaded(fleet, (data) => [
        data.problems.map((text) => callout("red", "failed", text)),
        data.warnings.map((text) => callout("amber", "warning", text)),
        totals(data),
        charts(data),
        h(
          "div.stack",
          { key: "stranded", hidden: !data.stranded.length },
          card("Stranded runs", table("stranded", ["Run", "Graph", "Why"], data.stranded.map(strandedRows))),
        ),
        h(
          "div.pair",
          card(
            "Queues",
            data.queues.length
              ? table("queues", ["Queue", "Waiting", "Slots"], data.queues.map(queueRow))
              : empty("fleet", "No queue has a task or a worker"),
          ),
          Limits({}),
        ),
        card(
          "Processes",
          data.members.length
            ? table("members", ["Process", "Status", "Role", "Queues", "Slots", "Graphs"], data.members.map(memberRow))
            : empty("fleet", "No process is listed"),
        ),
      ]),
    ];
  };
});
