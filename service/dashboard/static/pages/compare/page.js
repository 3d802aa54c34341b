// Several jobs side by side: their scores and estimates, where their specs differ, and their curves.

import { readChains } from "../../charts/chains.js";
import { colour } from "../../charts/colours.js";
import { metricCurve } from "../../charts/curves.js";
import { chartGrid } from "../../charts/grid.js";
import { describeMetric, inOrder } from "../../charts/metrics.js";
import { Zoom } from "../../charts/zoom.js";
import { go, withQuery } from "../../core/address.js";
import { get, jobPath } from "../../core/api.js";
import { element, show } from "../../core/dom.js";
import { onChange, poll } from "../../core/polling.js";
import { swatch } from "../../parts/blocks.js";
import { jobLink } from "../../parts/job_labels.js";
import { empty, loading } from "../../parts/states.js";
import { sweepCard, sweepFigures } from "./sweep.js";
import { differencesCard, estimatesCard, scoresCard } from "./tables.js";

const SHORT_ID = 6;
const MOST_OF_A_SWEEP = 1000;

export function comparePage({ query, signal }) {
  document.title = "Compare · bnode";
  if (query.has("sweep")) return sweepPage(query.get("sweep"), signal);
  const ids = [...new Set(query.get("jobs")?.split(",").filter(Boolean))];
  const zoom = new Zoom(query, () => refreshNow());
  const grid = chartGrid(signal, zoom.set);
  const [problem, chooser] = [element("div"), element("div.row")];
  const tables = element("div.stack", loading());
  zoom.element.hidden = true;

  const load = onChange(async ([jobs]) => {
    if (!jobs.length) {
      return show(
        tables,
        empty("Nothing to compare yet", "Add jobs here, or tick them in the list."),
      );
    }
    const lastStep = Math.max(...jobs.map((job) => job.step));
    const { query: steps, axis } = zoom.over(lastStep);
    const reports = await readReports(jobs, signal);
    show(tables, scoresCard(jobs, reports), estimatesCard(jobs, reports), differencesCard(jobs));
    const series = await Promise.all(jobs.map((job) => readChains(job, steps, signal)));
    zoom.element.hidden = !lastStep;
    await grid.draw(overlays(jobs, series, axis));
  });

  const refreshNow = poll(signal, problem, async () => {
    const find = (id) =>
      get(jobPath(id), {}, signal).catch((error) => {
        if (error.status !== 404) throw error;
      });
    const [recent, ...found] = await Promise.all([get("jobs", {}, signal), ...ids.map(find)]);
    const jobs = toldApart(found.filter(Boolean));
    const chips = ids.map((id) => jobChip(ids, id, jobs));
    show(chooser, chips, adder(ids, recent.items));
    await load([jobs, zoom.range]);
  });

  return [element("h1", "Compare"), problem, chooser, tables, zoom.element, grid.element];
}

function sweepPage(sweep, signal) {
  const [problem, scores, grid] = [element("div"), element("div", loading()), chartGrid(signal)];
  grid.element.classList.add("filling");
  const load = onChange(async (_, jobs) => {
    const reports = await readReports(jobs, signal);
    show(scores, jobs.length ? sweepCard(jobs, reports) : empty("There is no such sweep"));
    await grid.draw(sweepFigures(jobs, reports));
  });
  poll(signal, problem, async () => {
    const { items } = await get("jobs", { sweep, limit: MOST_OF_A_SWEEP }, signal);
    const jobs = items.filter(({ spec }) => spec.sweep).toReversed();
    await load(
      jobs.map(({ id, state }) => [id, state]),
      jobs,
    );
  });
  return [element("h1", `Sweep ${sweep}`), problem, scores, grid.element];
}

function readReports(jobs, signal) {
  return Promise.all(jobs.map((job) => get(`${jobPath(job.id)}/report`, {}, signal)));
}

function compare(ids) {
  go(withQuery("#/compare", { jobs: String(ids) }));
}

/** Jobs of one name get the start of their id. It comes first, as a long name loses its end. */
function toldApart(jobs) {
  const isShared = ({ id, name }) => jobs.some((other) => other.name === name && other.id !== id);
  return jobs.map((job) =>
    isShared(job) ? { ...job, name: `${job.id.slice(0, SHORT_ID)} · ${job.name}` } : job,
  );
}

function jobChip(ids, id, jobs) {
  const place = jobs.findIndex((job) => job.id === id);
  const job = jobs[place];
  const onclick = () => compare(ids.filter((other) => other !== id));
  return element(
    "span.chip",
    job
      ? [swatch(colour(place)), jobLink(job)]
      : element("span.name.muted", `There is no job ${id}`),
    element("button.quiet", { "aria-label": `Remove ${job?.name ?? id}`, onclick }, "×"),
  );
}

function adder(ids, recent) {
  const option = ({ id, name }) => element("option", { value: id }, `${name} (${id})`);
  return element(
    "select",
    { "aria-label": "Add a job", onchange: ({ target }) => compare([...ids, target.value]) },
    element("option", { value: "" }, "Add a job…"),
    recent.filter(({ id }) => !ids.includes(id)).map(option),
  );
}

/** All chains of a job have its colour. Of the GPU's readings, the peak stands for all. */
function overlays(jobs, series, axis) {
  const names = inOrder(series.flatMap(([{ values }]) => Object.keys(values)));
  const isShown = (name) => !name.startsWith("gpu_") || name === "gpu_peak_bytes";
  return names.filter(isShown).map((metric) => {
    const { format, convert, ...figure } = describeMetric(metric, jobs);
    const curves = jobs.flatMap(({ id, name }, index) => {
      const look = { key: id, name, colour: colour(index), format, convert };
      const chains = series[index].filter(({ values }) => metric in values);
      const [first, ...others] = chains.map((chain) => metricCurve(chain, metric, look));
      // Without their bands, and with one entry under the pointer for the job.
      const lines = others.map(({ traces }) => ({ ...traces.at(-1), hoverinfo: "skip" }));
      return first ? [{ ...first, traces: [...first.traces, ...lines] }] : [];
    });
    return { ...figure, curves, x: axis };
  });
}
