// Curves for a chart, from an answer of the metrics route or from plain numbers.

import { faded } from "./colours.js";

// With no more points than this, each gets a marker.
const FEW_POINTS = 60;

export function line(x, y, colour, { dash, width = 1.5, ...extra } = {}) {
  const mode = x.length <= FEW_POINTS && !dash ? "lines+markers" : "lines";
  const marker = { color: colour, size: 5 };
  return { x, y, mode, marker, line: { color: colour, width, dash, simplify: false }, ...extra };
}

/**
 * A metric over the steps. Where it was thinned, the line is each bucket's mean, and the band
 * around it reaches from its least value to its greatest, so that no spike is hidden.
 */
export function metricCurve(series, metric, { colour, format, convert, dash, ...curve }) {
  const column = (part) => part[metric].map((value) => (value === null ? null : convert(value)));
  const [mean, low, high] = [series.values, series.low, series.high].map(
    (part) => part && (convert ? column(part) : part[metric]),
  );
  const known = series.step.flatMap((_, index) => (mean[index] === null ? [] : [index]));
  const pick = (values) => known.map((index) => values[index]);
  const steps = pick(series.step);
  const traces = [line(steps, pick(mean), colour, { dash })];
  if (low) traces.unshift(band(steps, pick(low), pick(high), colour));
  return { ...curve, colour, traces, reading: format(mean[known.at(-1)]) };
}

export function band(x, low, high, colour) {
  return {
    x: [...x, ...x.toReversed()],
    y: [...high, ...low.toReversed()],
    mode: "lines",
    fill: "toself",
    fillcolor: faded(colour, 0.16),
    // Without an outline, a spike of one bucket would be too thin to see.
    line: { color: faded(colour, 0.3), width: 0.75, simplify: false },
    hoverinfo: "skip",
  };
}

/** A dashed line from `[x, y]` to `[x, y]`, to read the others against. */
export function guide(name, colour, from, to, curve = {}) {
  const trace = line([from[0], to[0]], [from[1], to[1]], colour, { dash: "dash", width: 1.2 });
  return { name, colour, traces: [{ ...trace, hoverinfo: "skip" }], ...curve };
}
