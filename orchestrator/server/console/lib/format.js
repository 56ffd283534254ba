// Numbers, times and names as people read them.

import { server } from "./api.js";

const NUMBER = new Intl.NumberFormat("en");
const MOMENT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" });
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
/** @type {[string, number][]} */
const UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["min", 60],
  ["s", 1],
];

/** The server's time, in seconds since the epoch. */
export const now = () => Date.now() / 1000 + server.clockSkew;

/** @param {number} value */
export const number = (value) => NUMBER.format(value);

/** @param {number} amount @param {string} noun */
export const counted = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;

/** @param {number} seconds @param {number} units How many units to give at most, as in "2 h 5 min". */
export function duration(seconds, units = 2) {
  if (seconds < 0.9995) return `${Math.round(Math.max(seconds, 0) * 1000)} ms`;
  if (seconds < 10 && units > 1) return `${seconds.toFixed(1)} s`;
  const whole = Math.round(seconds);
  const first = UNITS.findIndex(([, size]) => whole >= size);
  const [[name, size], second] = UNITS.slice(first);
  const rest = units > 1 && second ? Math.floor((whole % size) / second[1]) : 0;
  return `${Math.floor(whole / size)} ${name}${rest ? ` ${rest} ${second[0]}` : ""}`;
}

/** @param {number} time */
export function relative(time) {
  const ahead = time - now();
  if (Math.abs(ahead) < 3) return ahead > 1 ? "in a moment" : "just now";
  return ahead > 0 ? `in ${duration(ahead, ahead < 3600 ? 1 : 2)}` : `${duration(-ahead, 1)} ago`;
}

/** @param {number} time */
export const moment = (time) => (Math.abs(time) < 8e12 ? MOMENT.format(time * 1000) : "never");

/** @param {number} time */
export const clock = (time) => CLOCK.format(time * 1000);

/** @param {Api.Usage} usage */
export function spending({ input_tokens, output_tokens, cost }) {
  const tokens = `${number(input_tokens)} tokens in, ${number(output_tokens)} out`;
  if (cost === undefined) return tokens;
  return `${tokens} · ${cost === null ? "no known price" : `$${cost < 0.1 ? cost.toPrecision(2) : cost.toFixed(2)}`}`;
}

/** @param {string} text @param {number} length */
export const clipped = (text, length = 200) => (text.length > length ? `${text.slice(0, length)}…` : text);

/** A name from code as a label: `pay_as` becomes "Pay as". @param {string} name */
export const worded = (name) => name.replaceAll("_", " ").replace(/^./, (first) => first.toUpperCase());
