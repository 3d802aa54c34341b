import { get, jobPath } from "../core/api.js";
import { MOST_CHAINS } from "./colours.js";
import { describeMetric } from "./metrics.js";

/** Every metric of a job's first chain, and of the others those that are their own. */
export async function readChains(job, steps, signal) {
  const metrics = (asked) => get(`${jobPath(job.id)}/metrics`, asked, signal);
  const first = await metrics(steps);
  const names = String(Object.keys(first.values).filter((name) => !describeMetric(name).ofJob));
  const shown = Math.min(job.spec.sampler.chains, MOST_CHAINS);
  const others = Array.from({ length: shown - 1 }, (_, index) => index + 1);
  const rest = await Promise.all(others.map((chain) => metrics({ ...steps, chain, names })));
  return [first, ...rest];
}
