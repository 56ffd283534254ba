// Makes a form from a JSON schema. What has no better control is typed as JSON, and so can the whole value be.

import { act, h, newId, withText } from "../lib/dom.js";
import { worded } from "../lib/format.js";
import { hasMask, parse, pretty } from "../lib/json.js";
import { choicesOf, fits, memberOf, resolved } from "../model/schema.js";
import { button, iconButton, switcher } from "./parts.js";

/**
 * `read` gives undefined for what is left empty, and throws if the text is no value.
 * @typedef {{view: () => View, read: () => Api.Json}} Field
 * @typedef {{self: Self, root: Api.Json, label: string, required: boolean, depth: number}} Place
 */

const MAX_DEPTH = 5;
const MAX_ROWS = 50;
const MAX_EDITED = 500_000;
/** @type {Record<string, string>} */
const TYPE_NAMES = {
  string: "Text",
  integer: "Number",
  number: "Number",
  boolean: "Yes or no",
  array: "List",
  null: "Nothing",
};

/** @param {Self} self @param {Api.Json} schema @param {string} label @param {Api.Json} [initial] @returns {Field} */
export function valueForm(self, schema, label, initial) {
  const place = { self, root: schema, label, required: true, depth: 0 };
  let [asJson, current, trouble] = [false, field(schema, place, initial), ""];
  const toggle = act(self, () => {
    try {
      const value = current.read();
      [asJson, trouble] = [!asJson, ""];
      current = asJson ? jsonField({}, { ...place, label: `${label}, as JSON` }, value) : field(schema, place, value);
    } catch (error) {
      trouble = /** @type {Error} */ (error).message;
    }
  });
  const hasFields = ["object", "array"].includes(resolved(schema, schema).type);
  return {
    read: () => current.read() ?? null,
    view: () => [
      h("div.fields", { key: asJson }, current.view()),
      trouble && h("p.wrong", { role: "alert" }, trouble),
      hasFields && h("div", button(asJson ? "Use the form" : "Edit as JSON", toggle, { key: "toggle", look: "link" })),
    ],
  };
}

/** @param {Api.Json} given @param {Place} place @param {Api.Json} initial @returns {Field} */
export function field(given, place, initial) {
  const schema = resolved(given, place.root);
  // A default with a secret in it is left to the server, which has the real one.
  if (hasMask(schema.default)) schema.default = undefined;
  const value = initial === undefined ? schema.default : initial;
  const options = schema.anyOf ?? schema.oneOf;
  if (place.depth > MAX_DEPTH || value?.length > MAX_EDITED) return jsonField(schema, place, value);
  if (value !== undefined && !fits(schema, value)) return jsonField(schema, place, value);
  if ("const" in schema) return { view: () => null, read: () => schema.const };
  if (schema.type === "null") return { view: () => null, read: () => null };
  if (options) return unionField(schema, options, place, value);
  if (choicesOf(schema)) return choiceField(schema, place, value);
  if (["string", "integer", "number"].includes(schema.type)) return textField(schema, place, value);
  if (schema.properties) return objectField(schema, place, value);
  if (schema.items && !schema.prefixItems && !(value?.length > MAX_ROWS)) return listField(schema, place, value);
  return jsonField(schema, place, value);
}

/** @param {Api.Json} schema @param {Place} place */
const caption = (schema, { label, required }) => [
  h("span.field-name", label, !required && h("span.muted", " optional")),
  schema.description && !schema.properties && h("span.field-help", schema.description),
];

/** @param {Api.Json} schema @param {Place} place @param {Api.Json} value @returns {Field} */
export function jsonField(schema, place, value) {
  let text = pretty(value);
  if (text.length > MAX_EDITED) {
    return {
      view: () => h("p.muted", `${place.label}: too large to edit here, so it stays as it is.`),
      read: () => value,
    };
  }
  const oninput = withText((typed) => {
    text = typed;
  });
  const props = { value: text, oninput, required: place.required, spellcheck: "false", placeholder: "JSON", rows: 3 };
  return {
    view: () => h("label.field", caption(schema, place), h("textarea.code", { ...props, value: text })),
    read() {
      try {
        return text.trim() ? parse(text, true) : undefined;
      } catch (error) {
        throw new Error(`${place.label}: this is not JSON. ${/** @type {Error} */ (error).message}`);
      }
    },
  };
}

/** @param {Api.Json} schema @param {Place} place @param {Api.Json} value @returns {Field} */
function textField(schema, place, value) {
  const numeric = schema.type !== "string";
  const type = numeric ? "number" : schema.writeOnly ? "password" : schema.format === "date" ? "date" : undefined;
  // An empty field means "not given", unless it began with a text. A date or the like cannot be empty.
  const mayBeEmpty = typeof value === "string" && (!schema.format || schema.writeOnly);
  const example = schema.format === "date-time" ? "2030-01-31T12:00:00Z" : undefined;
  const placeholder = mayBeEmpty || schema.default === undefined ? example : `${pretty(schema.default)} by default`;
  let text = numeric ? pretty(value) : (value ?? "");
  const oninput = withText((typed) => {
    text = typed;
  });
  const limits = numeric
    ? {
        min: schema.minimum ?? schema.exclusiveMinimum,
        max: schema.maximum,
        step: schema.type === "integer" ? 1 : "any",
      }
    : { minlength: schema.minLength };
  const props = { oninput, placeholder, required: place.required && value !== "", autocomplete: "off", ...limits };
  return {
    view: () =>
      h(
        "label.field",
        caption(schema, place),
        type ? h("input", { type, ...props, value: text }) : h("textarea", { rows: 1, ...props, value: text }),
      ),
    read() {
      if (!text) return mayBeEmpty ? "" : undefined;
      if (!numeric) return text;
      // A browser takes 007 and .5, and JSON does not.
      const [, sign, whole, rest] = /^(-?)0*(\d*)(?:\.(?!\d))?(.*)$/.exec(text) ?? [];
      return parse(`${sign}${whole || 0}${rest}`, schema.type === "number");
    },
  };
}

/** @param {Api.Json} value */
function choiceText(value) {
  if (typeof value === "boolean") return value ? "Yes" : "No";
  return value === null ? TYPE_NAMES.null : typeof value === "string" && value ? value : pretty(value);
}

/** @param {Api.Json} member Of a union. @returns {string} */
function memberName(member) {
  if (member.const !== undefined) return choiceText(member.const);
  return (member.properties || member.enum || !member.type ? member.title : null) ?? TYPE_NAMES[member.type] ?? "JSON";
}

/** @param {Api.Json} schema @param {Place} place @param {Api.Json} value @returns {Field} */
function choiceField(schema, place, value) {
  const choices = choicesOf(schema) ?? [];
  const plain = choices.map(choiceText);
  const texts = new Set(plain).size < plain.length ? choices.map(pretty) : plain;
  const [name, { required }] = [newId(), place];
  let chosen = choices.indexOf(value);
  const onchange = withText((index) => {
    chosen = index ? Number(index) : -1;
  });
  const radios = () =>
    texts.map((text, n) =>
      h("label", h("input", { type: "radio", name, value: `${n}`, checked: n === chosen, required, onchange }), text),
    );
  const options = () => [
    h("option", { value: "" }, "Choose…"),
    texts.map((text, n) => h("option", { value: `${n}`, selected: n === chosen }, text)),
  ];
  return {
    read: () => choices[chosen],
    view: () =>
      choices.length > 4
        ? h("label.field", caption(schema, place), h("select", { required, onchange }, options()))
        : h("fieldset.field", h("legend", caption(schema, place)), h("div.choices", radios())),
  };
}

/** @param {Api.Json} schema @param {Place} place @param {Api.Json} value @returns {Field} */
function objectField(schema, place, value) {
  if (!place.required && value === undefined)
    return unionField(schema, [{ title: "Default", const: undefined }, schema], place, value);
  const parts = Object.entries(schema.properties).map(([name, each]) => {
    const required = schema.required?.includes(name) ?? false;
    const inner = { ...place, label: worded(name), required, depth: place.depth + 1 };
    return { name, required, ...field(each, inner, value && Object.hasOwn(value, name) ? value[name] : undefined) };
  });
  const optional = parts.filter((part) => !part.required);
  const folded = optional.length > 3 && optional.length < parts.length ? optional : [];
  const views = (/** @type {typeof parts} */ some) =>
    some.map((part) => h("div.fields", { key: part.name }, part.view()));
  const body = () => [
    views(parts.filter((part) => !folded.includes(part))),
    folded.length > 0 && h("details", h("summary", `${folded.length} more fields`), h("div.fields", views(folded))),
  ];
  return {
    view: () =>
      place.depth ? h("fieldset.group", h("legend", caption(schema, place)), h("div.fields", body())) : body(),
    read: () =>
      Object.fromEntries(parts.map((part) => [part.name, part.read()]).filter(([, each]) => each !== undefined)),
  };
}

/** @param {Api.Json} schema @param {Place} place @param {Api.Json[] | undefined} value @returns {Field} */
function listField(schema, place, value) {
  const row = (/** @type {Api.Json} */ item) => {
    const inner = { ...place, label: "Item", required: true, depth: place.depth + 1 };
    return { key: newId(), ...field(schema.items, inner, item) };
  };
  const rows = (value ?? (place.required ? [undefined] : [])).map(row);
  const rowView = (/** @type {ReturnType<typeof row>} */ { key, view }, /** @type {number} */ n) =>
    h(
      "div.list-row",
      { key },
      view(),
      iconButton(
        "close",
        `Remove item ${n + 1}`,
        act(place.self, () => rows.splice(n, 1)),
      ),
    );
  let given = value !== undefined || place.required;
  const add = act(place.self, () => {
    given = true;
    rows.push(row(undefined));
  });
  return {
    view: () =>
      h(
        "fieldset.field",
        h("legend", caption(schema, place)),
        rows.map(rowView),
        h("div", button("Add an item", add, { look: "link", shape: "plus" })),
      ),
    read: () => (given ? rows.map((each) => each.read() ?? null) : undefined),
  };
}

/** @param {Api.Json} schema @param {Api.Json[]} given @param {Place} place @param {Api.Json} value @returns {Field} */
function unionField(schema, given, place, value) {
  const options = given.map((each) => resolved(each, place.root));
  if (options.every(choicesOf))
    return field({ description: schema.description, enum: options.flatMap(choicesOf) }, place, value);
  const real = options.filter((each) => each.type !== "null");
  if (real.length === 1 && ["string", "integer", "number"].includes(real[0].type)) {
    const inner = field(
      { description: schema.description, ...real[0] },
      { ...place, required: false },
      value ?? undefined,
    );
    return { view: inner.view, read: () => inner.read() ?? (place.required || value !== undefined ? null : undefined) };
  }
  const plain = options.map(memberName);
  const names = plain.map((name, n) => (plain.indexOf(name) < n ? `${name} ${n + 1}` : name));
  const inner = { ...place, required: true, depth: place.depth + 1 };
  const fitting = value === undefined ? 0 : memberOf(options, value, place.root);
  if (fitting < 0) return jsonField(schema, place, value);
  let chosen = fitting;
  /** By the member's index. Each keeps what was typed while another is chosen. @type {Field[]} */
  const fields = [];
  fields[chosen] = field(options[chosen], inner, value);
  const choose = act(place.self, (/** @type {string} */ name) => {
    chosen = names.indexOf(name);
    fields[chosen] ??= field(options[chosen], inner, undefined);
  });
  return {
    read: () => fields[chosen].read(),
    view: () =>
      h(
        "fieldset.field",
        h("legend", caption(schema, place)),
        switcher(names, names[chosen], choose),
        h("div.union", { key: chosen }, fields[chosen].view()),
      ),
  };
}
