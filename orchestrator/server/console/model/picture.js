// The picture of a graph: where each node and edge goes, with some subgraphs and maps open.

import { layOut } from "./layout.js";
import { nameOf, parentOf } from "./trace.js";

export const NODE = { width: 184, height: 50 };
export const ITEMS = { columns: 8, most: 40, size: 28 };
const PADDING = 16;

/**
 * @typedef {{path: string, kind: string, x: number, y: number, width: number, height: number, opens: boolean, open: boolean}} Shape
 *   Its `kind` is a node's, or `terminal` for a start or an end.
 * @typedef {{edge: Api.Edge, path: string, back: boolean, onlyWayIn: boolean, x: number, y: number}} Line
 * @typedef {{width: number, height: number, shapes: Shape[], lines: Line[]}} Picture
 */

/**
 * @param {Api.Graph} graph
 * @param {(path: string) => boolean} isOpen
 * @param {(path: string) => number} itemsOf How many items of a map there are to show.
 * @returns {Picture}
 */
export function pictureOf(graph, isOpen = () => false, itemsOf = () => 0) {
  const nodesIn = Map.groupBy(graph.nodes, (node) => parentOf(node.path));
  const edgesIn = Map.groupBy(graph.edges, (edge) => parentOf(edge.source));

  /** @param {{path: string, kind: string}} node */
  function measure({ path, kind }) {
    const items = kind === "each" ? Math.min(itemsOf(path), ITEMS.most) : 0;
    const opens = nodesIn.has(path) || items > 0;
    const open = opens && isOpen(path);
    const width = Math.min(Math.max(NODE.width, nameOf(path).length * 8 + 80), 300);
    if (kind === "terminal") return { path, kind, opens, open, width: 60, height: 24 };
    if (kind === "passthrough") return { path, kind, opens, open, width: width - 70, height: 28 };
    if (!open) return { path, kind, opens, open, width, height: NODE.height };
    const [inner, rows] = [inside(path), Math.ceil(items / ITEMS.columns)];
    const top = NODE.height + 8 + (rows ? rows * ITEMS.size + (inner.height ? 12 : 0) : 0);
    const needed = Math.max(width, inner.width, rows ? ITEMS.columns * ITEMS.size : 0);
    return { path, kind, opens, open, inner, top, width: needed + 2 * PADDING, height: top + inner.height + PADDING };
  }

  /** @param {string} scope @returns {Picture} */
  function inside(scope) {
    const own = nodesIn.get(scope) ?? [];
    const [start, end] = ["start", "end"].map((name) => ({
      path: scope ? `${scope}/${name}` : name,
      kind: "terminal",
    }));
    const nodes = new Map((edgesIn.has(scope) ? [start, ...own, end] : own).map((node) => [node.path, measure(node)]));
    const edges = (edgesIn.get(scope) ?? []).filter(({ source, target }) => nodes.has(source) && nodes.has(target));
    const waysIn = Map.groupBy(edges, (edge) => edge.target);
    const boxes = [...nodes].map(([id, { width, height }]) => ({ id, width, height }));
    const laid = layOut(boxes, edges, nodes.has(end.path) ? end.path : undefined);
    /** @type {Picture} */
    const picture = { width: laid.width, height: laid.height, shapes: [], lines: [] };
    for (const { link, path, back } of laid.routes) {
      picture.lines.push({ edge: link, path, back, onlyWayIn: waysIn.get(link.target)?.length === 1, x: 0, y: 0 });
    }
    for (const { id, x, y } of laid.boxes) {
      const { inner, top = 0, ...shape } = /** @type {ReturnType<typeof measure>} */ (nodes.get(id));
      picture.shapes.push({ ...shape, x, y });
      if (!inner) continue;
      /** @type {<T extends {x: number, y: number}>(part: T) => T} */
      const moved = (part) => ({ ...part, x: part.x + x + (shape.width - inner.width) / 2, y: part.y + y + top });
      picture.shapes.push(...inner.shapes.map(moved));
      picture.lines.push(...inner.lines.map(moved));
    }
    return picture;
  }

  return inside("");
}
