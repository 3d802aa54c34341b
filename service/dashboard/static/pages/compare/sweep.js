// A sweep as one table and one chart: a row and a point for each job.

import { colour } from "../../charts/colours.js";
import { plainLabel } from "../../charts/plotly.js";
import { element } from "../../core/dom.js";
import { compactJson } from "../../core/json.js";
import { card, table } from "../../parts/blocks.js";
import { jobLink, stateBadge } from "../../parts/job_labels.js";
import { measuresOf } from "./measures.js";
import { measureCell, unlikeNotice, verdictBadge } from "./tables.js";

const keysOf = (jobs) => [...new Set(jobs.flatMap(({ spec }) => Object.keys(spec.sweep.values)))];
const written = (value) => (typeof value === "string" ? value : compactJson(value ?? null));

export function sweepCard(jobs, reports) {
  const measures = measuresOf(reports);
  const column = (title, cell, kind) => ({ title, kind, cell: (row) => cell(jobs[row], row) });
  const columns = [
    column("Job", jobLink),
    ...keysOf(jobs).map((key) =>
      column(key, ({ spec }) => element("code", written(spec.sweep.values[key]))),
    ),
    column("Seed", ({ spec }) => written(spec.run.seed)),
    column("Verdict", (job, row) =>
      job.state === "succeeded" ? verdictBadge(reports[row]) : stateBadge(job),
    ),
    ...measures.map((measure) =>
      column(measure.title, (_, row) => measureCell(measure, row), "figure"),
    ),
  ];
  return card(
    "Scores",
    element("div.stack", table("Scores", columns, [...jobs.keys()]), unlikeNotice(measures)),
  );
}

/** The score to choose by, along the first setting. The other settings each have a colour. */
export function sweepFigures(jobs, reports) {
  const measure = measuresOf(reports).find(({ isCriterion }) => isCriterion);
  if (!measure) return [];
  const [across, ...others] = keysOf(jobs);
  const points = jobs.map(({ spec: { sweep, run } }, row) => ({
    x: plainLabel(written(across ? sweep.values[across] : run.seed)),
    y: measure.values[row],
    group: others.map((key) => `${key} = ${written(sweep.values[key])}`).join(", "),
  }));
  const curve = ([name, own], index) => {
    const marker = { color: colour(index), size: 9 };
    const trace = { x: own.map(({ x }) => x), y: own.map(({ y }) => y), mode: "markers", marker };
    return { name, colour: colour(index), traces: [trace] };
  };
  return [
    {
      title: measure.title,
      note: `A point for each job. ${measure.higherIsBetter ? "Higher" : "Lower"} is better`,
      curves: [...Map.groupBy(points, ({ group }) => group)].map(curve),
      x: { type: "category", title: plainLabel(across ?? "Seed"), nticks: 0 },
      y: { hoverformat: ".4~g" },
      layout: { hovermode: "closest" },
    },
  ];
}
