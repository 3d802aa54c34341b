// The charts of a job's metrics.

import { GREY, RED, colour, faded } from "../../charts/colours.js";
import { metricCurve } from "../../charts/curves.js";
import { describeMetric, inOrder } from "../../charts/metrics.js";
import { memoryFigures } from "./memory.js";

export function figuresOf({ job, chains, stored, cap, report, axis }) {
  const names = inOrder(Object.keys(chains[0].values)).filter((name) => !name.endsWith("_bytes"));
  const solverless = job.engine === null ? ["nfe", "rejected_steps"] : [];
  const layout = { shapes: [...burnIn(job, axis), ...report.divergences.map(divergence)] };
  const byChain = names
    .filter((name) => !solverless.includes(name))
    .map((name) => ({ ...describeMetric(name), curves: chainCurves(name, chains), layout }));
  const [loss, ...rest] = byChain;
  loss.curves.push(keptDraws(stored));
  loss.layout = {
    ...layout,
    yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
  };
  const [memory, draws, ...host] = memoryFigures(chains[0], stored, cap, axis);
  return [memory, draws, loss, ...rest, ...host].map((figure) => ({ ...figure, x: axis }));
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
  const before = (index) => (index ? high.draw_bytes[index - 1] : step[0] > 1 && low.draw_bytes[0]);
  const x = step.filter((_, index) => high.draw_bytes[index] > before(index));
  const marker = { symbol: "line-ns-open", size: 9, color: GREY, line: { width: 1 } };
  const ticks = { x, y: x.map(() => 0.015), yaxis: "y2", mode: "markers", hoverinfo: "skip" };
  return { name: "kept draws", colour: GREY, traces: [{ ...ticks, marker }] };
}

function burnIn(job, { range: [from, to] }) {
  const end = Math.min(job.spec.run.burn_in, to);
  if (end <= from) return [];
  const isWide = (end - from) / (to - from) > 0.15;
  const label = { text: isWide ? "burn-in" : "", textposition: "top right", font: { size: 10 } };
  const look = { fillcolor: faded(GREY, 0.09), line: { width: 0 }, layer: "below", label };
  return [{ type: "rect", ...upright(from, end), ...look }];
}

function divergence({ step }) {
  const label = { text: "diverged", textposition: "end", font: { size: 10 } };
  return {
    type: "line",
    ...upright(step, step),
    line: { color: RED, width: 1, dash: "dot" },
    label,
  };
}

function upright(x0, x1) {
  return { x0, x1, y0: 0, y1: 1, yref: "paper" };
}
