// A job's series, and the bands of its draws for any of them.

import { get, post } from "../../core/api.js";

// Those of a fan, as in the report.
export const QUANTILES = [0.05, 0.25, 0.5, 0.75, 0.95];
// So that someone who is waiting gets an answer in seconds, however long the run was.
const MOST_DRAWS = 1000;
const UNOBSERVED = { observed_times: [], observed_values: [], held_out: [] };

/** The series in that place, with the names of all. Null if the data set is gone or replaced. */
export function readSeries(path, series, signal) {
  return get(`${path}/observations`, { series }, signal).catch((error) => {
    if (error.status !== 409) throw error;
    return null;
  });
}

export function forecast(path, job, question, signal) {
  const query = { level: 0.9, thin: Math.ceil((job.draws * job.spec.sampler.chains) / MOST_DRAWS) };
  const series = job.spec.data.series || job.spec.data.window ? question.series : undefined;
  const body = JSON.stringify({ ...question, series, quantiles: QUANTILES });
  return post(`${path}/predict`, body, { query, signal });
}

/** A forecast and a series' data, if any, in the form of a report's trajectory. */
export function trajectoryOf(series, { times, states, quantities, observations }) {
  const fan = ([name, band]) => [
    name,
    {
      state: band.quantiles,
      observation: observations[name]?.quantiles,
      ...(series?.observed[name] ?? UNOBSERVED),
    },
  ];
  const observed = Object.entries(quantities).filter(([name]) => name in observations);
  return { times, states: Object.fromEntries([...observed, ...Object.entries(states)].map(fan)) };
}
