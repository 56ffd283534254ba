// Lays a directed graph out in layers, from top to bottom: loops are turned around, nodes are put in layers and
// ordered to cross few edges, and each is then moved towards its neighbours.

const LAYER_GAP = 34;
const NODE_GAP = 22;
const PORT_GAP = 16;
const LOOP_WIDTH = 24;
const SWEEPS = 6;

/**
 * @typedef {{id: string, width: number, height: number}} Box
 * @typedef {Box & {x: number, y: number}} Placed `x` and `y` are its top left corner.
 * @typedef {{source: string, target: string}} Link
 * @typedef {{box?: Box, width: number, layer: number, x: number, up: Vertex[], down: Vertex[]}} Vertex
 *   A node, or a point at which a long edge crosses a layer. `x` is its middle.
 */

/**
 * @template {Link} L
 * @param {Box[]} boxes
 * @param {L[]} links
 * @param {string} [last] The id of a box that belongs below all others.
 * @returns {{width: number, height: number, boxes: Placed[], routes: {link: L, path: string, back: boolean}[]}}
 */
export function layOut(boxes, links, last) {
  if (!boxes.length) return { width: 0, height: 0, boxes: [], routes: [] };
  const loops = links.filter(({ source, target }) => source === target);
  const looped = new Set(loops.map((link) => link.source));
  /** @type {Map<string, Vertex>} */
  const vertices = new Map(
    boxes.map((box) => [box.id, vertex(box.width + (looped.has(box.id) ? 2 * LOOP_WIDTH : 0), 0, box)]),
  );
  const at = (/** @type {string} */ id) => /** @type {Vertex} */ (vertices.get(id));
  const plain = links.filter(({ source, target }) => source !== target);

  const order = topologicalOrder(boxes, plain);
  const rank = new Map(order.map((id, index) => [id, index]));
  const arcs = plain.map((link) => {
    const back = Number(rank.get(link.source)) > Number(rank.get(link.target));
    return { link, back, top: at(back ? link.target : link.source), bottom: at(back ? link.source : link.target) };
  });
  const leaving = Map.groupBy(arcs, (arc) => arc.top);
  for (const id of order) {
    for (const { top, bottom } of leaving.get(at(id)) ?? []) bottom.layer = Math.max(bottom.layer, top.layer + 1);
  }
  if (last) at(last).layer = 1 + Math.max(...order.map((id) => (id === last ? 0 : at(id).layer)));

  const all = [...vertices.values()];
  const chains = arcs.map(({ top, bottom }) => {
    const between = Array.from({ length: bottom.layer - top.layer - 1 }, (_, n) => vertex(0, top.layer + n + 1));
    const chain = [top, ...between, bottom];
    chain.slice(1).forEach((each, n) => {
      each.up.push(chain[n]);
      chain[n].down.push(each);
    });
    all.push(...between);
    return chain;
  });
  const layers = [...Map.groupBy(all, (each) => each.layer)].sort(([a], [b]) => a - b).map(([, layer]) => layer);
  arrange(layers);

  const left = all.reduce((least, each) => Math.min(least, each.x - each.width / 2), Infinity);
  for (const each of all) each.x -= left;
  let height = -LAYER_GAP;
  const bands = new Map(
    layers.map((layer) => {
      const top = height + LAYER_GAP + Math.min(Math.max(layer.length - 3, 0) * 4, 60);
      height = top + Math.max(0, ...layer.map((each) => each.box?.height ?? 0));
      return [layer[0].layer, { top, bottom: height }];
    }),
  );
  const band = (/** @type {Vertex} */ each) => /** @type {{top: number, bottom: number}} */ (bands.get(each.layer));
  const place = (/** @type {Box} */ box) => {
    const { top, bottom } = band(at(box.id));
    return { ...box, x: at(box.id).x - box.width / 2, y: (top + bottom - box.height) / 2 };
  };

  const [exits, entries] = [ports(chains, 0, 1), ports(chains, -1, -2)];
  const routes = chains.map((chain, n) => {
    const points = chain.flatMap((each, step) => {
      const { top, bottom } = band(each);
      if (!each.box)
        return [
          [each.x, top],
          [each.x, bottom],
        ];
      const { y, height } = place(each.box);
      return step
        ? [
            [entries[n], top],
            [entries[n], y],
          ]
        : [
            [exits[n], y + height],
            [exits[n], bottom],
          ];
    });
    const { link, back } = arcs[n];
    return { link, back, path: curve(back ? points.reverse() : points) };
  });
  for (const link of loops) {
    const { x, y, width, height } = place(/** @type {Box} */ (at(link.source).box));
    const reach = LOOP_WIDTH * 1.3;
    routes.push({ link, back: true, path: `M${x + width} ${y + height / 2 + 10}c${reach} 6 ${reach} -26 0 -20` });
  }
  const width = all.reduce((most, each) => Math.max(most, each.x + each.width / 2), 0);
  return { width, height: Math.max(height, 0), boxes: boxes.map(place), routes };
}

/** @type {(width: number, layer: number, box?: Box) => Vertex} */
const vertex = (width, layer, box) => ({ box, width, layer, x: 0, up: [], down: [] });

/** An order in which only the edges that close a loop lead backwards. @param {Box[]} boxes @param {Link[]} links */
function topologicalOrder(boxes, links) {
  const leaving = Map.groupBy(links, (link) => link.source);
  const [seen, finished] = [new Set(), /** @type {string[]} */ ([])];
  for (const { id: first } of boxes) {
    const trail = seen.has(first) ? [] : [first];
    seen.add(first);
    while (trail.length) {
      const next = leaving.get(trail[trail.length - 1])?.shift()?.target;
      if (next === undefined) finished.push(/** @type {string} */ (trail.pop()));
      else if (!seen.has(next)) trail.push(next);
      seen.add(next);
    }
  }
  return finished.reverse();
}

/** Order each layer by the mean position of its neighbours, and then straighten the edges. @param {Vertex[][]} layers */
function arrange(layers) {
  for (const layer of layers) pack(layer, () => 0);
  /** @type {(each: Vertex, others: Vertex[]) => number} */
  const mean = (each, others) => (others.length ? others.reduce((sum, { x }) => sum + x, 0) / others.length : each.x);
  for (let sweep = 0; sweep < SWEEPS; sweep++) {
    for (const layer of sweep % 2 ? layers.toReversed() : layers) {
      const wanted = new Map(layer.map((each) => [each, mean(each, sweep % 2 ? each.down : each.up)]));
      layer.sort((one, other) => Number(wanted.get(one)) - Number(wanted.get(other)));
      pack(layer, () => 0);
    }
  }
  for (let sweep = 0; sweep < 5 * SWEEPS; sweep++) {
    for (const layer of sweep % 2 ? layers.toReversed() : layers) {
      pack(layer, (each) => {
        const all = [...each.up, ...each.down];
        return mean(each, each.box ? boxesOr(all) : all);
      });
    }
  }
  /** A node that simply follows another goes right below it. */
  const follows = (/** @type {Vertex} */ { up, down }) => !down.length || (up.length === 1 && up[0].down.length === 1);
  for (const layer of layers)
    pack(layer, (each) => (follows(each) ? mean(each, each.box ? boxesOr(each.up) : each.up) : each.x));
}

/** The boxes among some vertices, or else all of them. @param {Vertex[]} some */
const boxesOr = (some) => (some.some((each) => each.box) ? some.filter((each) => each.box) : some);

/**
 * Put each vertex as near to where it wants to be as its order allows. Those that would overlap move as a block.
 * A box hardly gives way to an edge, so that a row of steps stays straight.
 * @param {Vertex[]} layer
 * @param {(each: Vertex) => number} wanted
 */
function pack(layer, wanted) {
  /** @type {{sum: number, weight: number, count: number}[]} */
  const blocks = [];
  let offset = 0;
  const offsets = layer.map((each, n) => {
    const before = layer[n - 1];
    if (before) offset += (before.width + each.width) / 2 + (before.box || each.box ? NODE_GAP : NODE_GAP / 2);
    const weight = each.box ? 1000 : 1;
    let block = { sum: weight * (wanted(each) - offset), weight, count: 1 };
    for (let top = blocks.at(-1); top && top.sum / top.weight > block.sum / block.weight; top = blocks.at(-1)) {
      block = { sum: top.sum + block.sum, weight: top.weight + block.weight, count: top.count + block.count };
      blocks.pop();
    }
    blocks.push(block);
    return offset;
  });
  let n = 0;
  for (const { sum, weight, count } of blocks) {
    for (const end = n + count; n < end; n++) layer[n].x = sum / weight + offsets[n];
  }
}

/** Where each edge meets the box at one of its ends. @param {Vertex[][]} chains @param {number} end @param {number} beside */
function ports(chains, end, beside) {
  const found = new Map();
  for (const [own, group] of Map.groupBy(chains, (chain) => /** @type {Vertex} */ (chain.at(end)))) {
    group.sort((one, other) => Number(one.at(beside)?.x) - Number(other.at(beside)?.x));
    const gap = Math.min(PORT_GAP, (0.6 * Number(own.box?.width)) / group.length);
    const straight = group.findIndex((chain) => Math.abs(Number(chain.at(beside)?.x) - own.x) < 2);
    const middle = straight >= 0 && group.length < 4 ? straight : (group.length - 1) / 2;
    for (const [n, chain] of group.entries()) found.set(chain, own.x + (n - middle) * gap);
  }
  return chains.map((chain) => /** @type {number} */ (found.get(chain)));
}

/** An SVG path that passes each point upright. @param {number[][]} points */
function curve(points) {
  const rounded = points.map((point) => point.map(Math.round));
  return rounded
    .map(([x, y], n) => {
      if (!n) return `M${x} ${y}`;
      const [fromX, fromY] = rounded[n - 1];
      if (fromX === x) return fromY === y ? "" : `V${y}`;
      const [middle, end] = [(fromY + y) / 2, y - Math.sign(y - fromY) * 6];
      return `C${fromX} ${middle} ${x} ${middle - (y - end)} ${x} ${end}V${y}`;
    })
    .join("");
}
