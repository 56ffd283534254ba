// A run's finished steps, the state after each, and the way to fork from one.

import { get, path } from "../lib/api.js";
import { act, component, h } from "../lib/dom.js";
import { clock } from "../lib/format.js";
import { watch } from "../lib/live.js";
import { amended } from "../lib/router.js";
import { may } from "../lib/session.js";
import { isOver } from "../model/runs.js";
import { button, card, empty, loaded, table, unseen } from "../ui/parts.js";
import { Fetched } from "../ui/value.js";
import { askToFork } from "./run-actions.js";

const PAGE = 100;

export const Steps = component((self, /** @type {{run: Api.Run, step?: string}} */ { run }) => {
  const route = path`runs/${run.id}`;
  let after = 0;
  /** @type {import("../lib/live.js").Watched<Api.Page<Api.Step>>} */
  const history = watch(
    self,
    (signal) => get(`${route}/history`, { after, limit: PAGE }, signal),
    () => (isOver(run) ? 10 : 2),
  );
  const move = (/** @type {number} */ by) =>
    act(self, () => {
      after = Math.max(after + by, 0);
      history.refresh();
    });
  return ({ step: chosen, ...props }) => {
    run = props.run;
    const row = (/** @type {Api.Step} */ { step, time, nodes, next }) =>
      h(
        "tr",
        { key: step, "data-chosen": chosen === `${step}` },
        h(
          "td.lead",
          h("a.row-link", { href: amended({ step }), "aria-current": chosen === `${step}` }, `Step ${step}`),
        ),
        h("td", nodes.join(", ") || h("span.muted", "The input")),
        h("td.muted", { "data-label": "Next" }, next.join(", ") || "The end"),
        h("td.muted", clock(time)),
        h(
          "td.actions",
          may("fork") &&
            button("Fork", () => askToFork(run, step), { shape: "fork", "aria-label": `Fork from step ${step}` }),
        ),
      );
    const steps = loaded(history, ({ items, next }) => [
      items.length
        ? table("steps", ["Step", "Ran", "Next", "Finished", unseen("Actions")], items.map(row))
        : empty("clock", "No step has finished yet"),
      (after > 0 || next) &&
        h(
          "div.pager",
          button("Earlier", move(-PAGE), { disabled: !after }),
          button("Later", move(PAGE), { disabled: !next }),
        ),
    ]);
    const state = Fetched({
      key: chosen,
      route: `${route}/state`,
      query: { step: chosen },
      field: "state",
      name: "state",
      version: chosen ?? run.updated,
    });
    const latest = chosen && h("a.link", { href: amended({ step: null }) }, "Show the latest");
    return h(
      "div.split",
      h("div.card", steps),
      card(chosen ? `State after step ${chosen}` : "Latest state", state, latest),
    );
  };
});
