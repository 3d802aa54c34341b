// Numbers and times in words. The API sends null for a number that is not finite.

const NONE = "–";
const FLOAT64_DIGITS = 15;
const BYTE_UNITS = ["B", "kB", "MB", "GB", "TB", "PB"];

const orNone = (format) => (value) => (Number.isFinite(value) ? format(value) : NONE);

export const count = orNone((value) => Math.round(value).toLocaleString("en"));

export const fixed = (digits) => orNone((value) => value.toFixed(digits));

/** With more digits, where a share that is not all or nothing would read as that. */
export const percent = (digits) =>
  orNone((value) => {
    const gap = 100 * Math.min(value, 1 - value);
    if (gap <= 0 || gap >= 10 ** -digits / 2 + 1e-9) return `${(100 * value).toFixed(digits)}%`;
    if (gap < 0.01) return value > 0.5 ? "> 99.99%" : "< 0.01%";
    return `${(100 * value).toFixed(gap < 0.1 ? 2 : 1)}%`;
  });

export const number = orNone((value) => {
  const size = Math.abs(value);
  if (size && (size < 1e-3 || size >= 1e7)) return value.toExponential(2);
  return size >= 100 ? count(value) : String(Number(value.toPrecision(3)));
});

/** A value, down to the second digit of its standard deviation. */
export function estimate(value, deviation) {
  const magnitude = (size) => Math.floor(Math.log10(Math.abs(size)));
  const digits = value && deviation ? 2 + magnitude(value) - magnitude(deviation) : 0;
  if (digits <= 3) return number(value);
  const shown = Math.min(digits, FLOAT64_DIGITS);
  if (Math.abs(value) < 1e-3 || Math.abs(value) >= 1e7) return value.toExponential(shown - 1);
  return value.toLocaleString("en", { maximumSignificantDigits: shown });
}

export const bytes = orNone((value) => {
  let [size, unit] = [value, 0];
  for (; Math.abs(size) >= 999.5 && unit < BYTE_UNITS.length - 1; unit += 1) size /= 1000;
  return `${Number(size.toPrecision(3))}\u00a0${BYTE_UNITS[unit]}`;
});

export const duration = orNone((seconds) => {
  if (seconds < 90) return `${Math.ceil(seconds)} s`;
  if (seconds < 90 * 60) return `${Math.round(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Number((seconds / 3600).toFixed(1))} h`;
  return `${count(seconds / 86400)} days`;
});

export function moment(time) {
  const style = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" };
  return time ? new Date(time).toLocaleString("en", { ...style, hourCycle: "h23" }) : NONE;
}

export function counted(amount, noun) {
  return `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;
}

export function shape(sizes) {
  return sizes.join(" × ");
}

/** `not_converged` as "Not converged". */
export function phrase(name) {
  return name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");
}
