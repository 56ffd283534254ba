// Failed runs, grouped by their cause. It says how many of them it has counted.

import { act, component, h } from "../lib/dom.js";
import { clipped, counted, number } from "../lib/format.js";
import { watch } from "../lib/live.js";
import { amended } from "../lib/router.js";
import { may } from "../lib/session.js";
import { filterOf, groupByCause, scan } from "../model/runs.js";
import { button, card, loaded, meter, when } from "../ui/parts.js";
import { onMatching } from "./bulk.js";

const SHOWN = 5;

export const Causes = component((self, /** @type {{query: Record<string, string>}} */ given) => {
  let [most, shown, counting] = [1000, SHOWN, false];
  /** @param {AbortSignal} signal */
  async function count(signal) {
    const asked = most;
    const { runs, read, next } = await scan(filterOf({ ...given.query, status: "failed", cause: "" }), {
      want: Infinity,
      read: asked,
      signal,
    });
    counting = asked < most;
    return { groups: groupByCause(runs), total: runs.length, read, more: next !== null };
  }
  const causes = watch(self, count, () => (most > 1000 ? Infinity : 5));
  const countMore = act(self, () => {
    [most, counting] = [most * 10, true];
    causes.refresh();
  });
  const showMore = act(self, () => {
    shown += 4 * SHOWN;
  });

  return ({ query }) => {
    const { groups = [], total = 0, read = 0, more = false } = causes.data ?? {};
    if (causes.data && !total && !more) return null;
    const row = (/** @type {typeof groups[0]} */ { cause, count, newest: { error, graph, updated } }) =>
      h(
        "li.cause",
        { key: cause, "data-chosen": cause === query.cause },
        h("div.cause-count", h("span.strong", number(count)), meter(total, [["red", count]])),
        h(
          "div.cause-text",
          h(
            "a.row-link.cut",
            {
              href: amended({ cause: cause === query.cause ? null : cause, after: null }),
              "aria-current": cause === query.cause,
            },
            h("span.strong", error?.type),
            ` ${clipped(error?.message ?? "")}`,
          ),
          h("span.muted.cut", graph, error?.node && ` at ${error.node}`, " · newest ", when(updated)),
        ),
        may("retry") &&
          button("Retry…", () => onMatching("retry", { ...query, status: "failed", cause }), {
            "aria-label": `Retry the runs that failed with ${error?.type}`,
          }),
      );
    const scope = causes.data && [
      more ? `Counted the newest ${number(read)} failed runs.` : `Counted all ${counted(read, "failed run")}.`,
      more &&
        button(counting ? "Counting…" : `Count up to ${number(most * 10)}`, countMore, {
          key: "more",
          look: "link",
          disabled: counting,
        }),
      query.cause && h("a.link", { href: amended({ cause: null, after: null }) }, "Show every cause's runs"),
    ];
    const rest = groups.length - shown;
    const body = () => [
      h("ul", groups.slice(0, shown).map(row)),
      rest > 0 &&
        h(
          "div.padded",
          button(`Show more of ${counted(rest, "other cause")}`, showMore, { key: "more", look: "link" }),
        ),
    ];
    return card("Causes", loaded(causes, body), scope);
  };
});
