// JSON that keeps the digits of large whole numbers, which JavaScript's own numbers would round.

const LONG_NUMBER = /(^|[\s:,[])-?\d{16}/;

/** What the server shows in place of a secret. */
const MASK = "**********";

/** @type {(text: string) => Api.Json} */
export function parse(text) {
  const raw = JSON.rawJSON;
  if (!raw || !LONG_NUMBER.test(text)) return JSON.parse(text);
  /** @type {(key: string, value: unknown, context?: {source: string}) => unknown} */
  const revive = (_key, value, context) =>
    context && typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context.source)
      ? raw(context.source)
      : value;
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

/** Throws if a value that came from the server would go back with a mask for a secret. @param {Api.Json} value */
export function refuseMasks(value) {
  if (JSON.stringify(value)?.includes(`"${MASK}"`)) {
    throw new Error(`A secret is shown as ${MASK}. Type its real value in that place.`);
  }
}
