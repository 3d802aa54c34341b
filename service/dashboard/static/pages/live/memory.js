// A job's memory, against the most that it may have.

import { RED, colour } from "../../charts/colours.js";
import { guide, metricCurve } from "../../charts/curves.js";
import { BYTES } from "../../charts/metrics.js";
import { bytes } from "../../core/format.js";

// A cap further above the curves than this would flatten them, so it is drawn only on request.
const CAP_IN_VIEW = 5;
const HEADROOM = 1.2;

/** `{size, name}`. On a CPU a job's own limit leaves out Python and torch, unlike its readings. */
export function memoryCap(job, devices) {
  const limit = job.device !== "cpu" && job.spec.run.memory_limit_bytes;
  if (limit) return { size: limit, name: "its allowed" };
  if (job.gpu_share_bytes) return { size: job.gpu_share_bytes, name: "its allotted" };
  const size = devices.find(({ id }) => id === job.device)?.memory_total_bytes;
  return { size, name: job.device === "cpu" ? "the machine's" : "the GPU's" };
}

/** The readings that count against the cap. */
export function cappedMetric(series) {
  return "gpu_reserved_bytes" in series.values ? "gpu_reserved_bytes" : "host_rss_bytes";
}

export function highest(series, metric) {
  return Math.max(0, ...(series.high ?? series.values)[metric]);
}

/** The device's memory, the stored draws, and on a GPU the host's memory. */
export function memoryFigures(series, stored, cap, { range: [from, to] }) {
  const curve = (metric, name, index, more) =>
    metricCurve(series, metric, { name, colour: colour(index), format: bytes, ...more });
  const hidden = cap.size > CAP_IN_VIEW * highest(series, cappedMetric(series));
  const caps = cap.size
    ? [guide("cap", RED, [from, cap.size], [to, cap.size], { reading: bytes(cap.size), hidden })]
    : [];
  const resident = curve("host_rss_bytes", "resident", 0);
  const draws = drawsFigure(stored);
  const figure = (title, note, metric, curves) => {
    const y = { ...BYTES.y, autorangeoptions: { include: HEADROOM * highest(series, metric) } };
    return { title, note, y, curves };
  };
  if (cappedMetric(series) === "host_rss_bytes") {
    const note = "This job runs on the CPU, with no GPU";
    return [figure("Host memory", note, "host_rss_bytes", [resident, ...caps]), draws];
  }
  const curves = [
    curve("gpu_allocated_bytes", "allocated", 0),
    curve("gpu_peak_bytes", "peak", 1),
    curve("gpu_reserved_bytes", "reserved", 2),
    ...caps,
    curve("gpu_process_bytes", "with CUDA's own", 4, { hidden: true }),
  ];
  return [
    figure("GPU memory", "In torch's allocator, at each step", "gpu_reserved_bytes", curves),
    draws,
    figure("Host memory", "Of the worker", "host_rss_bytes", [resident]),
  ];
}

function drawsFigure({ step, values, high = values }) {
  const look = { name: "stored", colour: colour(2), format: bytes };
  const curve = metricCurve({ step, values: high }, "draw_bytes", look);
  Object.assign(curve.traces[0], { fill: "tozeroy", fillcolor: `${look.colour}22` });
  const y = high.draw_bytes.at(-1) ? BYTES.y : { ...BYTES.y, range: [0, 1e6] };
  return { title: "Draws stored", note: "Off the device, over all chains", y, curves: [curve] };
}
