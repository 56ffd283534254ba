// A line chart of samples. Its legend gives the latest values, or those under the pointer.

import { act, component, h } from "../lib/dom.js";
import { clock, number } from "../lib/format.js";

/** @typedef {{name: string, tone: string, values: number[]}} Series */

const DASHES = [undefined, "6 4", "2 4", "10 3 2 3"];
const MIN_SECONDS = 60;

/** The least round number that is no less, and whose half is whole. @param {number} value */
function roundedUp(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return unit * ([2, 4, 6, 10].find((each) => each * unit >= value) ?? 10);
}

export const Chart = component((self, /** @type {{title: string, times: number[], series: Series[]}} */ _) => {
  /** @type {number | undefined} */
  let pointed;
  const point = act(self, (/** @type {PointerEvent} */ event) => {
    const { left, width } = /** @type {Element} */ (event.currentTarget).getBoundingClientRect();
    pointed = event.type === "pointerleave" ? undefined : (100 * (event.clientX - left)) / width;
  });
  return ({ title, times, series }) => {
    const end = times.at(-1) ?? 0;
    const span = Math.max(end - (times[0] ?? 0), MIN_SECONDS);
    const top = roundedUp(Math.max(0, ...series.flatMap((each) => each.values)));
    const places = times.map((time) => 100 - (100 * (end - time)) / span);
    const index =
      pointed === undefined
        ? times.length - 1
        : Math.max(
            places.findLastIndex((x) => x <= Number(pointed)),
            0,
          );
    const lines = series.map(({ tone, values }, n) => {
      const d = `M${values.map((value, at) => `${places[at].toFixed(2)} ${(100 - (100 * value) / top).toFixed(2)}`).join("L")}h0`;
      return h(
        "g",
        { "data-tone": tone },
        n === 0 && h("path.area", { d: `${d}V100H${places[0]}z` }),
        h("path.line", { d, "stroke-dasharray": DASHES[n] }),
        h("path.line.dot", { d: `M${places[index]} ${100 - (100 * values[index]) / top}h0` }),
      );
    });
    const sample = (/** @type {number} */ n) =>
      h(
        "svg.sample",
        { viewBox: "0 0 18 2", "aria-hidden": true },
        h("path.line", { d: "M0 1h18", "stroke-dasharray": DASHES[n] }),
      );
    return h(
      "figure.card.chart",
      h(
        "figcaption",
        h("h2", title),
        h(
          "ul.legend",
          series.map(({ name, tone, values }, n) =>
            h(
              "li",
              { "data-tone": tone },
              sample(n),
              h("span.muted", name),
              h("span.strong", number(values[index] ?? 0)),
            ),
          ),
        ),
      ),
      h(
        "div.chart-scale",
        { "aria-hidden": true },
        [top, top / 2, 0].map((value) => h("span", number(value))),
      ),
      h(
        "svg.plot",
        {
          viewBox: "0 0 100 100",
          preserveAspectRatio: "none",
          "aria-hidden": true,
          onpointermove: point,
          onpointerleave: point,
        },
        h("path.grid", { d: `M0 0h100M0 50h100M0 100h100${pointed === undefined ? "" : `M${places[index]} 0v100`}` }),
        lines,
      ),
      h(
        "div.chart-times",
        { "aria-hidden": true },
        h("span", clock(end - span)),
        h("span", clock(times[index] ?? end)),
      ),
    );
  };
});
