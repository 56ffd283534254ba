// Draws a graph and, given a run's trace, the status of each node.

import { act, component, h, newId } from "../lib/dom.js";
import { counted, duration, now, number } from "../lib/format.js";
import { ITEMS, NODE, pictureOf } from "../model/picture.js";
import { nameOf, pathsTo } from "../model/trace.js";
import { icon } from "./icons.js";
import { iconButton } from "./parts.js";
import { mark, statusOf } from "./status.js";

/**
 * @typedef {import("../model/picture.js").Shape} Shape
 * @typedef {import("../model/trace.js").Trace} Trace
 * @typedef {{trace: Trace, run: Api.Run, node?: string, attempt?: number, link: (place: {node?: string, attempt?: number}) => string}} Live
 */

const MARGIN = 24;
/** @type {Record<string, string>} */
const KIND_NAMES = { task: "Task", each: "Map", graph: "Subgraph" };

/** The second line of a node. @param {Shape} shape @param {string} status @param {Trace} trace */
function detail({ path, kind }, status, trace) {
  const { attempts, tasks, items } = trace.activity(path);
  const [last, { label }] = [attempts.at(-1), statusOf(status)];
  if (status === "partial")
    return `${number((tasks.failed ?? 0) + (tasks.lost ?? 0))} failed${items ? ` of ${number(items)}` : ""}`;
  if (status === "asking" || status === "idle")
    return kind === "task" || status === "asking" ? label : KIND_NAMES[kind];
  if (kind === "each") return `${label} · ${counted(items, "item")}`;
  if (kind === "graph" || !last) return label;
  if (attempts.length > 1)
    return `${label} · ${counted(attempts.length, last.number === attempts.length ? "attempt" : "time")}`;
  return ["running", "finished", "failed"].includes(status)
    ? `${label} · ${duration((last.ended ?? now()) - last.started)}`
    : label;
}

/** A cell for each of the first items of a map's latest pass. @param {string} path @param {Live} live */
function itemCells(path, { trace, link, attempt: chosen }) {
  const { attempts, items, entered } = trace.activity(path);
  const depth = path.split("/").length;
  /** @type {Map<number, import("../model/trace.js").Attempt>} */
  const latest = new Map();
  let pass = "";
  for (const attempt of attempts) {
    const parts = attempt.task.split("/");
    const at = parts.findIndex((_, n) => parts.slice(0, n + 1).filter((part) => part.includes(":")).length === depth);
    const [scope, index] = [parts.slice(0, at + 1).join("/"), Number(parts[at + 1])];
    if (entered > 1 && scope !== pass) latest.clear();
    pass = scope;
    // In an item that is a subgraph, a node that has finished must not hide one beside it that has not.
    const earlier = latest.get(index);
    const hides =
      earlier?.latest &&
      earlier.status !== "finished" &&
      attempt.status === "finished" &&
      earlier.step === attempt.step;
    if (index < ITEMS.most && !hides) latest.set(index, attempt);
  }
  const count = Math.min(entered > 1 ? Math.max(0, ...latest.keys()) + 1 : items, ITEMS.most);
  const more = entered === 1 && items > ITEMS.most;
  const cells = Array.from({ length: more ? count - 3 : count }, (_, index) => {
    const attempt = latest.get(index);
    const { label, shape, tone } = statusOf(attempt?.status ?? "idle");
    const name = `Item ${index}: ${label}`;
    if (!attempt) return h("span.cell", { title: name }, icon(shape));
    return h(
      "a.cell",
      {
        href: link({ attempt: attempt.id }),
        "data-tone": tone,
        "aria-label": name,
        title: name,
        "aria-current": attempt.id === chosen,
      },
      icon(shape),
    );
  });
  return h(
    "div.cells",
    cells,
    more && h("a.cell.cell-more", { href: link({ node: path }) }, `+${number(items - cells.length)}`),
  );
}

export const GraphView = component((self, /** @type {{graph: Api.Graph, live?: Live}} */ { graph }) => {
  const markers = newId();
  /** @type {Map<string, boolean>} */
  const opened = new Map();
  const maps = graph.nodes.filter((node) => node.kind === "each");
  let [drawnFor, picture] = ["", pictureOf(graph)];
  /** @type {number | undefined} Undefined while the picture is fitted to the room. */
  let zoom;
  let [room, shownNode] = [{ width: 0, height: 0 }, /** @type {string | undefined} */ (undefined)];
  const canvas = () => /** @type {HTMLElement} */ (self.element.querySelector(".canvas"));

  const observer = new ResizeObserver(([{ contentRect }]) => {
    const first = !room.width;
    room = contentRect;
    self.redraw();
    if (first) queueMicrotask(reveal);
  });
  queueMicrotask(() => self.signal.aborted || observer.observe(self.element.children[0]));
  self.signal.addEventListener("abort", () => observer.disconnect());

  /** Scroll to the chosen node, or else to one that has failed, or else to the start. */
  function reveal() {
    const wanted = ['.node-main[aria-current="true"]', '[data-status="failed"]:not([data-open])', ".terminal"];
    const [view, target] = [canvas(), wanted.map((each) => self.element.querySelector(each)).find(Boolean)];
    if (!view || !target) return;
    const [outer, inner] = [view.getBoundingClientRect(), target.getBoundingClientRect()];
    if (inner.left < outer.left || inner.right > outer.right)
      view.scrollLeft += inner.left - outer.left - (outer.width - inner.width) / 2;
    if (inner.top < outer.top || inner.bottom > outer.bottom)
      view.scrollTop += inner.top - outer.top - outer.height / 2;
  }

  /** @param {PointerEvent} event */
  function pan({ buttons, pointerType, movementX, movementY }) {
    if (buttons === 1 && pointerType === "mouse") canvas().scrollBy(-movementX, -movementY);
  }

  /** @param {Shape} shape @param {Live} [live] */
  function nodeView(shape, live) {
    const { path, kind, open } = shape;
    const style = { left: `${shape.x}px`, top: `${shape.y}px`, width: `${shape.width}px`, height: `${shape.height}px` };
    if (kind === "terminal" || kind === "passthrough")
      return h(`div.${kind}`, { key: path, style }, h("span.cut", nameOf(path)));
    const status = live?.trace.status(path, live.run);
    const text = h(
      "span.node-text",
      h("span.node-name.cut", nameOf(path)),
      h("span.node-detail.cut", live && status ? detail(shape, status, live.trace) : KIND_NAMES[kind]),
    );
    const toggle = act(self, () => opened.set(path, !open));
    return h(
      "div.node",
      {
        key: path,
        style,
        "data-path": path,
        "data-kind": kind,
        "data-open": open,
        "data-status": status,
        "data-tone": status && statusOf(status).tone,
      },
      h(
        "div.node-head",
        { style: { height: `${NODE.height - 2}px` } },
        live && status
          ? h(
              "a.node-main",
              { href: live.link({ node: path }), title: path, draggable: "false", "aria-current": path === live.node },
              mark(status),
              text,
            )
          : h("div.node-main", { title: path }, text),
        shape.opens &&
          iconButton(open ? "minus" : "plus", `${open ? "Close" : "Open"} ${path}`, toggle, {
            key: "toggle",
            "aria-expanded": open,
          }),
      ),
      open && kind === "each" && live && itemCells(path, live),
    );
  }

  return ({ live }) => {
    if (live?.node !== shownNode) {
      shownNode = live?.node;
      for (const path of pathsTo(shownNode ?? "").slice(0, -1)) opened.set(path, true);
      queueMicrotask(reveal);
    }
    const itemsOf = (/** @type {string} */ path) => Math.min(live?.trace.activity(path).items ?? 0, ITEMS.most);
    const wanted = JSON.stringify([[...opened], maps.map(({ path }) => itemsOf(path))]);
    if (wanted !== drawnFor)
      [drawnFor, picture] = [wanted, pictureOf(graph, (path) => opened.get(path) ?? path === mainPart(graph), itemsOf)];
    const { width, height, shapes, lines } = picture;
    const whole = Math.min(1, (room.width - 2 * MARGIN) / width, (room.height - 2 * MARGIN) / height);
    const scale = zoom ?? (room.width ? Math.max(whole, 0.72) : 1);
    const zoomTo = (/** @type {number} */ wish) =>
      act(self, () => {
        const view = canvas();
        const [x, y] = [view.scrollLeft + room.width / 2, view.scrollTop + room.height / 2];
        zoom = Math.min(Math.max(wish, 0.02), 2);
        const factor = zoom / scale;
        requestAnimationFrame(() => view.scrollTo(x * factor - room.width / 2, y * factor - room.height / 2));
      });
    const arrow = (/** @type {string} */ name) =>
      h(
        `marker.${name}`,
        {
          id: markers + name,
          viewBox: "0 0 8 8",
          refX: 7,
          refY: 4,
          markerWidth: 8,
          markerHeight: 8,
          markerUnits: "userSpaceOnUse",
          orient: "auto",
        },
        h("path", { d: "M0 .5L8 4 0 7.5z" }),
      );
    const edges = lines.map(({ edge, path, x, y, onlyWayIn }) => {
      const look = live?.trace.took(edge, onlyWayIn) ? "taken" : "untaken";
      return h("path.edge", {
        d: path,
        transform: `translate(${x} ${y})`,
        "data-edge": `${edge.source} ${edge.target}`,
        "data-look": look,
        "data-kind": edge.kind,
        "marker-end": `url(#${markers}${look})`,
      });
    });
    return h(
      "div.graph",
      { style: { "--needed": `${height + 4 * MARGIN}px` } },
      h(
        "div.canvas",
        { tabindex: 0, role: "group", "aria-label": `The graph ${graph.name}`, onpointermove: pan },
        h(
          "div.sheet",
          { style: { width: `${width * scale}px`, height: `${height * scale}px`, padding: `${MARGIN}px` } },
          h(
            "div.drawing",
            { style: { width: `${width}px`, height: `${height}px`, scale: `${scale}` } },
            shapes.map((shape) => nodeView(shape, live)),
            h("svg.edges", { width, height, "aria-hidden": true }, h("defs", arrow("taken"), arrow("untaken")), edges),
          ),
        ),
      ),
      h(
        "div.zoom",
        iconButton("plus", "Zoom in", zoomTo(scale * 1.25)),
        iconButton("minus", "Zoom out", zoomTo(scale / 1.25)),
        iconButton("fit", "Show all of the graph", zoomTo(whole)),
      ),
    );
  };
});

/** A small picture without names, lying on its side. @param {Api.Graph} graph */
export function thumbnail(graph) {
  const { width, height, shapes, lines } = pictureOf(graph);
  const [along, across] = [Math.min(300 / height, 0.7), Math.min(76 / width, 0.18)];
  const left = (320 - height * along) / 2;
  const top = (100 - width * across) / 2;
  return h(
    "svg.thumbnail",
    { viewBox: "0 0 320 100", "aria-hidden": true },
    h(
      "g",
      { transform: `matrix(0 ${across} ${along} 0 ${left} ${top})` },
      lines.map(({ path }) => h("path", { d: path })),
      shapes.map((each) => {
        const thickness = each.kind === "terminal" ? each.width : each.width * 0.6;
        return h("rect", {
          "data-kind": each.kind,
          x: each.x + (each.width - thickness) / 2,
          y: each.y,
          width: thickness,
          height: each.height,
          rx: 5 / across,
          ry: 5 / along,
        });
      }),
    ),
  );
}

/** The subgraph that is nearly all of a graph, as LangGraph's is. It is open from the start. @param {Api.Graph} graph */
function mainPart({ nodes }) {
  const top = nodes.filter(({ path }) => !path.includes("/"));
  return top.length <= 2 ? top.find(({ kind }) => kind === "graph")?.path : undefined;
}
