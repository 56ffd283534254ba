// Draws descriptions of elements into the page, and changes only what differs from the last drawing. So a live
// screen keeps its focus, selection and scroll. Text only ever becomes a text node.

const SVG = "http://www.w3.org/2000/svg";
/** These reverse the text that follows them, so that an amount or a name could read as another. */
const OVERRIDES = /[\u202d\u202e]/g;
const PROPERTIES = new Set(["value", "checked", "indeterminate"]);

/** @type {WeakMap<Node, {identity: string, props: Props}>} */
const drawn = new WeakMap();
/** @type {WeakMap<Node, {update: (props: Props) => void, stop: AbortController}>} */
const instances = new WeakMap();
let components = 0;

/**
 * Describe an element. `name` is a tag with classes, such as `a.button.primary`. A prop named `key` says which
 * element of the last drawing this one is.
 * @param {string} name
 * @param {[Props | View, ...View[]] | []} rest
 * @returns {Sketch}
 */
export function h(name, ...rest) {
  const [first] = rest;
  const hasProps = typeof first === "object" && first !== null && !Array.isArray(first) && !("children" in first);
  const children = /** @type {View[]} */ (hasProps ? rest.slice(1) : rest);
  return { name, props: hasProps ? first : {}, children };
}

/**
 * A part of the page with a state of its own. `setup` runs when it enters the page, and returns its view.
 * A different `key` among its props makes it start anew.
 * @template P
 * @param {(self: Self, props: P) => (props: P) => View} setup
 * @returns {(props: P & {key?: unknown}) => Sketch}
 */
export function component(setup) {
  const name = `div.component.c${components++}`;
  return (props) => ({ name, props, children: [], setup });
}

/**
 * Make `view` the content of `parent`.
 * @param {Element} parent
 * @param {View} view
 */
export function render(parent, view) {
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (let node = parent.lastChild; node; node = node.previousSibling) {
    const identity = drawn.get(node)?.identity ?? "";
    if (!spare.get(identity)?.push(node)) spare.set(identity, [node]);
  }
  const wanted = flatten(view, []);
  const nodes = wanted.map((each) => spare.get(identityOf(each))?.pop() ?? create(each, parent));
  for (const node of [...spare.values()].flat()) remove(node);
  let next = parent.firstChild;
  nodes.forEach((node, index) => {
    if (node === next) next = node.nextSibling;
    else move(node, parent, next);
    update(node, wanted[index]);
  });
}

/** @type {(view: View, found: (Sketch | string)[]) => (Sketch | string)[]} */
function flatten(view, found) {
  if (Array.isArray(view)) for (const each of view) flatten(each, found);
  else if (typeof view === "number" || (typeof view === "string" && view)) found.push(String(view));
  else if (view && view !== true) found.push(view);
  return found;
}

/** @param {Sketch | string} each */
const identityOf = (each) => (typeof each === "string" ? "" : `${each.name} ${each.props.key ?? ""}`);

/** @type {(each: Sketch | string, parent: Element) => ChildNode} */
function create(each, parent) {
  if (typeof each === "string") return document.createTextNode("");
  const [tag, ...classes] = each.name.split(".");
  const inSvg = tag === "svg" || parent.namespaceURI === SVG;
  const element = inSvg ? document.createElementNS(SVG, tag) : document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  drawn.set(element, { identity: identityOf(each), props: {} });
  return element;
}

/** A browser takes the focus from what is moved. @param {ChildNode} node @param {Element} parent @param {ChildNode | null} next */
function move(node, parent, next) {
  const focused = /** @type {HTMLElement | null} */ (
    node.contains(document.activeElement) ? document.activeElement : null
  );
  parent.insertBefore(node, next);
  focused?.focus({ preventScroll: true });
}

/** @param {ChildNode} node */
function remove(node) {
  if (node instanceof Element) {
    for (const each of [node, ...node.querySelectorAll(".component")]) instances.get(each)?.stop.abort();
  }
  node.remove();
}

/** @type {(node: ChildNode, each: Sketch | string) => void} */
function update(node, each) {
  if (typeof each === "string") {
    const text = each.replace(OVERRIDES, (sign) => `\\u${sign.charCodeAt(0).toString(16)}`);
    if (node.textContent !== text) node.textContent = text;
    return;
  }
  const element = /** @type {HTMLElement} */ (node);
  if (each.setup) {
    (instances.get(node) ?? start(element, each.setup, each.props)).update(each.props);
    return;
  }
  const last = /** @type {{props: Props}} */ (drawn.get(node));
  render(element, each.children);
  for (const name in { ...last.props, ...each.props }) {
    if (name !== "key" && each.props[name] !== last.props[name]) set(element, name, each.props[name]);
  }
  last.props = each.props;
}

/** @type {(element: HTMLElement, name: string, value: unknown) => void} */
function set(element, name, value) {
  if (name.startsWith("on") || PROPERTIES.has(name)) {
    if (Reflect.get(element, name) !== value) Reflect.set(element, name, value ?? null);
  } else if (name === "style") {
    for (const [property, text] of Object.entries(value ?? {})) element.style.setProperty(property, text);
  } else if (value === undefined || value === null || (value === false && !name.startsWith("aria-"))) {
    element.removeAttribute(name);
  } else {
    element.setAttribute(name, value === true && !name.startsWith("aria-") ? "" : String(value));
  }
}

/** @type {(element: HTMLElement, setup: NonNullable<Sketch["setup"]>, props: Props) => {update: (props: Props) => void}} */
function start(element, setup, props) {
  const stop = new AbortController();
  let due = false;
  /** @param {Props} latest */
  const draw = (latest) => {
    props = latest;
    due = false;
    if (stop.signal.aborted) return;
    try {
      const onHeading = document.activeElement?.matches("h1");
      render(element, view(props));
      // A screen that has loaded may draw another heading than it showed meanwhile.
      if (onHeading && document.activeElement === document.body)
        element.querySelector("h1")?.focus({ preventScroll: true });
    } catch (error) {
      // The rest of the page stays live.
      reportError(error);
      render(element, h("p.wrong.padded", { role: "alert" }, `This part could not be drawn. ${error}`));
    }
  };
  const redraw = () => {
    if (!due) queueMicrotask(() => due && draw(props));
    due = true;
  };
  const view = setup({ element, signal: stop.signal, redraw }, props);
  const instance = { update: draw, stop };
  instances.set(element, instance);
  return instance;
}

/**
 * A handler of a field's `input` or `change` event, which gets the field's text.
 * @param {(text: string) => unknown} handle
 */
export const withText = (handle) => (/** @type {Event} */ event) => {
  handle(/** @type {HTMLInputElement} */ (event.target).value);
};

/**
 * A handler that changes a component's state, and then draws it again.
 * @template {unknown[]} A
 * @param {Self} self
 * @param {(...given: A) => unknown} change
 * @returns {(...given: A) => void}
 */
export const act =
  (self, change) =>
  (...given) => {
    change(...given);
    self.redraw();
  };

let ids = 0;
export const newId = () => `id${ids++}`;
