// The charts of a job's metrics.

import { GREY, RED, colour, faded } from "../../charts/colours.js";
import { metricCurve } from "../../charts/curves.js";
import { describeMetric, inOrder } from "../../charts/metrics.js";
import { memoryFigures } from "./memory.js";

const OF_THE_SOLVER = ["nfe", "rejected_steps"];
// Marks have an axis of their own, so that they keep their place whatever the curves do.
const MARKS_AXIS = { overlaying: "y", range: [0, 1], visible: false, fixedrange: true };

export function figuresOf({ job, chains, stored, cap, report, axis }) {
  const isCharted = (name) =>
    !name.endsWith("_bytes") && (job.engine || !OF_THE_SOLVER.includes(name));
  const layout = { shapes: burnIn(job, axis) };
  const [loss, ...rest] = inOrder(Object.keys(chains[0].values))
    .filter(isCharted)
    .map((name) => ({ ...describeMetric(name, [job]), curves: chainCurves(name, chains), layout }));
  const marked = {
    ...loss,
    curves: [...loss.curves, keptDraws(stored), ...divergences(report)],
    layout: { ...layout, yaxis2: MARKS_AXIS },
  };
  const [memory, draws, ...host] = memoryFigures(chains[0], stored, cap, axis);
  return [memory, draws, marked, ...rest, ...host].map((figure) => ({ ...figure, x: axis }));
}

function chainCurves(metric, chains) {
  const { format, convert, ofJob } = describeMetric(metric);
  return (ofJob ? chains.slice(0, 1) : chains).map((series, chain) => {
    const name = ofJob ? "job" : `chain ${chain}`;
    return metricCurve(series, metric, { name, colour: colour(chain), format, convert });
  });
}

/** A tick at the foot of the chart wherever the stored draws grew. */
function keptDraws({ step, values, low = values, high = values }) {
  const atFirst = step[0] > 1 ? low.draw_bytes[0] : 0;
  const kept = step.filter(
    (_, index) => high.draw_bytes[index] > (high.draw_bytes[index - 1] ?? atFirst),
  );
  return marks("kept draws", GREY, kept, 0.015, "line-ns-open");
}

function divergences(report) {
  const steps = report.divergences.map(({ step }) => step);
  return steps.length ? [marks("divergences", RED, steps, 0.96, "triangle-down")] : [];
}

function marks(name, color, steps, height, symbol) {
  const trace = { x: steps, y: steps.map(() => height), yaxis: "y2", hoverinfo: "skip" };
  return {
    name,
    colour: color,
    traces: [{ ...trace, mode: "markers", marker: { symbol, color, size: 9 } }],
  };
}

function burnIn(job, { range: [from, to] }) {
  const end = Math.min(job.spec.run.burn_in, to);
  if (end <= from) return [];
  const isWide = (end - from) / (to - from) > 0.15;
  const label = { text: isWide ? "burn-in" : "", textposition: "top right", font: { size: 10 } };
  const look = { fillcolor: faded(GREY, 0.09), line: { width: 0 }, layer: "below", label };
  return [{ type: "rect", x0: from, x1: end, y0: 0, y1: 1, yref: "paper", ...look }];
}
