// JSON that keeps the digits of large whole numbers, which JavaScript's own numbers would round.

const LONG_NUMBER = /(^|[\s:,[])-?\d{16}/;
const WHOLE_FLOAT = /\d(\.0+\b|e\+?\d)/i;

/** What the server shows in place of a secret. */
const MASK = "**********";

/**
 * A number that is kept as it was written is an object, and no good for sums. So only users' values are `exact`.
 * @param {string} text
 * @param {boolean} exact Whether to keep whole floats too, so that 1.0 does not go back to Python as an int.
 * @returns {Api.Json}
 */
export function parse(text, exact = false) {
  const raw = JSON.rawJSON;
  if (!raw || !(LONG_NUMBER.test(text) || (exact && WHOLE_FLOAT.test(text)))) return JSON.parse(text);
  /** @type {(key: string, value: unknown, context?: {source: string}) => unknown} */
  const revive = (_key, value, context) => {
    if (!context || typeof value !== "number") return value;
    const changes = /^-?\d+$/.test(context.source) ? !Number.isSafeInteger(value) : exact && Number.isInteger(value);
    return changes ? raw(context.source) : value;
  };
  return JSON.parse(text, revive);
}

/** @type {(value: Api.Json) => boolean} */
export const isContainer = (value) => typeof value === "object" && value !== null && !JSON.isRawJSON?.(value);

/** @type {(value: Api.Json) => boolean} */
export const isObject = (value) => isContainer(value) && !Array.isArray(value);

/** @param {Api.Json} value */
export const pretty = (value) => JSON.stringify(value, null, 2) ?? "";

/** The value that a text holds as JSON, or else the text. @param {string} text */
export function parsedOrText(text) {
  try {
    return parse(text);
  } catch {
    return text;
  }
}

/** @param {Api.Json} value */
export const hasMask = (value) => pretty(value).includes(`"${MASK}"`);

/** Throws if a value that came from the server would go back with a mask for a secret. @param {Api.Json} value */
export function refuseMasks(value) {
  if (hasMask(value)) {
    throw new Error(`A secret is shown as ${MASK}. Type its real value in that place.`);
  }
}
