// Times as the server writes them: numbers, or ISO 8601 dates, which without a zone are UTC.

import { numberOrText } from "../../parts/inputs.js";

const MOST_TIMES = 10_000;
const UNIT_MS = { seconds: 1e3, minutes: 6e4, hours: 36e5, days: 864e5, weeks: 6048e5 };
const RANGE = /^(.+?)\s+to\s+(.+?)(?:\s+by\s+(.+))?$/;
const RANGE_TIMES = 101;

function toNumber(time) {
  if (typeof time === "number") return time;
  if (!/^\d{4}-\d\d-\d\d/.test(time)) return NaN;
  return Date.parse(/[T ][\d:.]+$/.test(time) ? `${time}Z` : time);
}

/** A number as a time of the same kind as `model`. */
function like(model, value) {
  if (typeof model === "number") return Number(value.toPrecision(15));
  return new Date(value).toISOString().replace(/(T00:00:00)?\.000Z$|Z$/, "");
}

/** `reach` is how far they go, where 1 is as far as `last`. */
export function evenTimes(first, last, count, reach = 1) {
  const [from, span] = [toNumber(first), reach * (toNumber(last) - toNumber(first))];
  const at = (_, index) => (index ? like(first, from + (span * index) / (count - 1)) : first);
  return Array.from({ length: count }, at);
}

/** Reads such as `0 to 24 by 0.5, 36`, into rising times. A step between dates is in `unit`. */
export function readTimes(text, unit) {
  const times = text
    .split(/[,;]/)
    .filter((part) => part.trim())
    .flatMap((part) => readPart(part.trim(), unit));
  return [...new Set(times)].sort((one, other) => toNumber(one) - toNumber(other));
}

function readPart(part, unit) {
  const [, ...texts] = RANGE.exec(part) ?? [];
  if (!texts.length) return [numberOrText(part)];
  const [first, last, step] = texts.map((each) => each && numberOrText(each));
  const [from, span] = [toNumber(first), toNumber(last) - toNumber(first)];
  const stride = step * (typeof first === "string" ? UNIT_MS[unit] : 1);
  const count = step === undefined ? RANGE_TIMES : Math.floor(span / stride + 1e-9) + 1;
  if (!(span > 0 && count >= 1 && count <= MOST_TIMES)) {
    throw new Error(`"${part}" should rise, like 0 to 24 by 0.5, in at most 10,000 steps.`);
  }
  if (step === undefined) return evenTimes(first, last, count);
  return Array.from({ length: count }, (_, index) => like(first, from + index * stride));
}

/** A range that goes on for half as long again as a series, in round steps. */
export function usualRange({ start, span }, unit) {
  const power = 10 ** Math.floor(Math.log10(span / 15));
  const step = Number(
    (power * [5, 2, 1].find((each) => each * power <= span / 15 || each === 1)).toPrecision(1),
  );
  const length =
    Math.ceil((1.5 * span) / step) * step * (typeof start === "string" ? UNIT_MS[unit] : 1);
  return `${start} to ${like(start, toNumber(start) + length)} by ${step}`;
}
