// What a JSON schema says about the values that a form can hold.

import { isContainer, isObject } from "../lib/json.js";

/** For a value whose type is not known. */
export const ANY = {
  anyOf: [{ type: "string" }, { type: "boolean" }, { type: "number" }, {}, { type: "null" }],
};

/** A schema with its reference followed. @param {Api.Json} schema @param {Api.Json} root */
export function resolved(schema, root) {
  const { $ref, ...own } = isObject(schema) ? schema : /** @type {Api.Json} */ ({});
  return $ref ? { ...root.$defs?.[$ref.split("/").pop()], ...own } : own;
}

/** All of a schema's values, if they can be listed. @param {Api.Json} schema @returns {Api.Json[] | undefined} */
export function choicesOf(schema) {
  if ("const" in schema) return [schema.const];
  return schema.enum ?? (schema.type === "boolean" ? [true, false] : schema.type === "null" ? [null] : undefined);
}

/** @param {Api.Json} value */
function typeOf(value) {
  if (isContainer(value)) return Array.isArray(value) ? "array" : "object";
  return value === null ? "null" : typeof value === "object" ? "number" : typeof value;
}

/** Whether a schema's own control could show the value without losing any of it. @param {Api.Json} schema @param {Api.Json} value */
export function fits(schema, value) {
  const [{ type, properties }, choices] = [schema, choicesOf(schema)];
  if (choices) return choices.includes(value);
  if (properties) return isObject(value) && Object.keys(value).every((name) => Object.hasOwn(properties, name));
  return !type || typeOf(value) === (type === "integer" ? "number" : type);
}

/**
 * Which member of a union a value is of, or -1. Models with the same fields differ in a field with fixed values.
 * @param {Api.Json[]} members @param {Api.Json} value @param {Api.Json} root
 */
export const memberOf = (members, value, root) =>
  members.findIndex(
    (member) =>
      fits(member, value) &&
      Object.entries(member.properties ?? {}).every(([name, each]) =>
        Object.hasOwn(value, name)
          ? (choicesOf(resolved(each, root))?.includes(value[name]) ?? true)
          : !member.required?.includes(name),
      ),
  );
