// How fast a running job goes and what it holds, from its latest steps.

import { get, jobPath } from "./api.js";

// A single step's time says little: some steps wait for a checkpoint or an evaluation.
const PACE_STEPS = 200;

/** Resolves to `{rate, secondsLeft, hostBytes, gpuBytes}`, less what is not known. */
export async function readActivity(job, signal) {
  if (job.state !== "running" || !job.step) return {};
  const query = { start: Math.max(1, job.step - PACE_STEPS + 1) };
  const { values } = await get(`${jobPath(job.id)}/metrics`, query, signal);
  const latest = (name) => values[name]?.at(-1);
  const seconds = mean(values.step_seconds);
  const sampling = seconds > 0 && job.step < job.total_steps;
  return {
    rate: sampling ? 1 / seconds : undefined,
    secondsLeft: sampling ? (job.total_steps - job.step) * seconds : undefined,
    hostBytes: latest("host_rss_bytes"),
    gpuBytes: latest("gpu_process_bytes") ?? latest("gpu_reserved_bytes"),
  };
}

/** Of those that are numbers. NaN if none is. */
export function mean(values = []) {
  const known = values.filter(Number.isFinite);
  return known.reduce((sum, value) => sum + value, 0) / known.length;
}

export function isActive(job) {
  return job.state === "queued" || job.state === "running";
}
