// The time axis of a timeline. A long stretch in which nothing was queued or running is drawn short, or a
// three-day wait for an approval would leave no room for the work.

const MAX_GAPS = 8;

/**
 * @param {[number, number][]} spans The times at which each attempt was queued and ended. There is at least one.
 * @returns {{at: (time: number) => number, timeAt: (share: number) => number, start: number, gaps: {from: number, to: number}[]}}
 *   `at` gives a time's place, from 0 to 1.
 */
export function timeAxis(spans) {
  const sorted = spans.toSorted(([one], [other]) => one - other);
  const start = sorted[0][0];
  const idle = [];
  let [end, busy] = [start, 0];
  for (const [from, to] of sorted) {
    if (from > end) idle.push({ from: end, to: from });
    busy += Math.max(to - Math.max(from, end), 0);
    end = Math.max(end, to);
  }
  const short = Math.max(busy, 0.001) * 0.12;
  const gaps = idle
    .filter(({ from, to }) => to - from > Math.max(busy, 1))
    .sort((one, other) => other.to - other.from - (one.to - one.from))
    .slice(0, MAX_GAPS)
    .sort((one, other) => one.from - other.from);

  /** @param {number} time */
  const squeezed = (time) =>
    gaps.reduce(
      (sum, { from, to }) => sum - (Math.min(Math.max(time, from), to) - from) * (1 - short / (to - from)),
      time - start,
    );
  const length = Math.max(squeezed(end), 0.001);
  const at = (/** @type {number} */ time) => squeezed(time) / length;

  /** @param {number} share */
  function timeAt(share) {
    let [early, late] = [start, end];
    for (let halving = 0; halving < 50; halving++) {
      const middle = (early + late) / 2;
      if (at(middle) < share) early = middle;
      else late = middle;
    }
    return late;
  }
  return { at, timeAt, start, gaps };
}
