// How each metric is named and scaled in a chart. One that is not listed goes by its own name.

import { bytes, number, percent, phrase } from "../core/format.js";

const PLAIN = { format: number, y: { hoverformat: ".4~g", exponentformat: "e" } };
const COUNT = { format: number, y: { hoverformat: ",.4~r", rangemode: "tozero" } };
const SHARE = { format: percent(1), y: { tickformat: ".1~%", hoverformat: ".2%" } };
export const BYTES = {
  format: bytes,
  y: { tickformat: "~s", hoverformat: ".4s", ticksuffix: "B", rangemode: "tozero" },
};

// In the order in which they are shown. `ofJob` marks those that are the same in every chain.
const METRICS = {
  loss: { ...PLAIN, title: "Loss", note: "Of each batch", offersLog: true },
  nfe: { ...COUNT, title: "Solver calls", note: "Of the field, for an average example" },
  rejected_steps: { ...COUNT, title: "Solver rejections", note: "Over the whole batch" },
  step_seconds: {
    ...COUNT,
    title: "Throughput",
    note: "Steps a second",
    convert: (seconds) => (seconds ? 1 / seconds : null),
    ofJob: true,
  },
  step_size: { ...PLAIN, title: "Step size", note: "The sampler's η", offersLog: true },
  grad_norm: { ...PLAIN, title: "Gradient norm", note: "As the sampler saw it", offersLog: true },
  validation_loss: { ...PLAIN, title: "Validation loss", note: "Of the present weights" },
  validation_accuracy: { ...SHARE, title: "Validation accuracy", note: "Of the present weights" },
  validation_rmse: { ...PLAIN, title: "Validation RMSE", note: "Of the present weights" },
  kinetic_temperature: { ...PLAIN, title: "Kinetic temperature", note: "Of the momentum" },
  energy_error: { ...PLAIN, title: "Energy error", note: "It sets MCLMC's bias", offersLog: true },
  diverging: { ...COUNT, title: "Diverging", note: "Moves that left the path" },
  gpu_peak_bytes: { ...BYTES, title: "GPU memory", note: "The peak of each step", ofJob: true },
  host_rss_bytes: { ...BYTES, title: "Host memory", note: "Resident in the worker", ofJob: true },
};

// A dynamics job has no examples, and under NUTS no batches.
const DYNAMICS_NOTES = {
  loss: "−log density, per observation",
  nfe: "Of the rates, in an average solve",
  rejected_steps: "In an average solve",
  grad_norm: "Of the log density, per observation",
  energy_error: "It sets how many steps are accepted",
};

// These samplers take all the data at each step, and count the prior.
const EXACT_SAMPLERS = ["mclmc", "nuts"];
const EXACT_NOTES = { loss: "−log density, per example", step_size: "As the sampler tuned it" };

/** `jobs` are those in the chart. It has no note if theirs would differ. */
export function describeMetric(name, jobs = []) {
  const unlisted = name.endsWith("_bytes") ? { ...BYTES, ofJob: true } : PLAIN;
  const metric = METRICS[name] ?? { ...unlisted, title: phrase(name) };
  const noteOf = ({ spec }) => {
    if (spec.task === "dynamics") return DYNAMICS_NOTES[name] ?? metric.note;
    return (EXACT_SAMPLERS.includes(spec.sampler.type) && EXACT_NOTES[name]) || metric.note;
  };
  const notes = [...new Set(jobs.map(noteOf))];
  return { ...metric, note: notes.length === 1 ? notes[0] : null };
}

export function inOrder(names) {
  return [...new Set([...Object.keys(METRICS).filter((name) => names.includes(name)), ...names])];
}
