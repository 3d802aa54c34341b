// Tables with a column for each job.

import { colour } from "../../charts/colours.js";
import { element } from "../../core/dom.js";
import { count, fixed, phrase } from "../../core/format.js";
import { compactJson, isNested } from "../../core/json.js";
import { card, swatch, table, withInterval } from "../../parts/blocks.js";
import { stateBadge, stepsOf, verdictTone } from "../../parts/job_labels.js";
import { notice } from "../../parts/states.js";
import { measuresOf } from "./measures.js";

export function scoresCard(jobs, reports) {
  const mixing = (key) => reports.map((report) => report.diagnostics?.mixing?.[key]?.worst_tenth);
  const measures = measuresOf(reports);
  const rows = [
    ["State", jobs.map(stateBadge)],
    ["Step", jobs.map(stepsOf)],
    ["Verdict", reports.map(verdictBadge)],
    ...measures.map((measure) => [measure.title, jobs.map((_, row) => measureCell(measure, row))]),
    ["R-hat, worst tenth", mixing("rhat").map(fixed(2))],
    ["Bulk ESS, worst tenth", mixing("ess_bulk").map(count)],
    ["Warnings", jobs.map(warningsOf)],
  ];
  return card("Scores", element("div.stack", byJob("Scores", jobs, rows), unlikeNotice(measures)));
}

export function estimatesCard(jobs, reports) {
  const names = [...new Set(reports.flatMap(({ parameters }) => Object.keys(parameters ?? {})))];
  const cell = ({ q05, q50, q95, sd }) => withInterval(q50, q05, q95, sd);
  const rows = names.map((name) => [
    element("code", name),
    reports.map(({ parameters }) => (parameters?.[name] ? cell(parameters[name]) : "–")),
  ]);
  const estimates = element("div.tall", byJob("Estimates", jobs, rows));
  return rows.length > 0 && card("Estimates, with 90% intervals", estimates);
}

export function differencesCard(jobs) {
  const rows = differences(jobs.map(({ spec }) => ({ ...spec, name: null, sweep: null })));
  const written = (value) => (value === undefined ? "–" : element("code", compactJson(value)));
  const shown = rows.map(([key, values]) => [element("code", key), values.map(written)]);
  const same = jobs.length > 1 ? "The specs are the same." : "Add another job to see any.";
  const content = rows.length ? byJob("Differences", jobs, shown) : element("p.muted", same);
  return card("Differences between the specs", content);
}

/** `[key, values]` wherever they differ. What some have and others lack is one difference. */
function differences(values, path = []) {
  if (new Set(values.map((value) => JSON.stringify(value))).size === 1) return [];
  if (!values.every(isNested)) return [[path.join("."), values]];
  const keys = [...new Set(values.flatMap(Object.keys))];
  return keys.flatMap((key) =>
    differences(
      values.map((value) => value[key]),
      [...path, key],
    ),
  );
}

function byJob(label, jobs, rows) {
  const column = ({ name }, index) => ({
    title: element("span.labelled", swatch(colour(index)), element("span.name", name)),
    cell: ([, cells]) => cells[index],
    kind: "job",
  });
  const first = { title: element("span.unseen", "What"), cell: ([title]) => title, kind: "term" };
  return element("div.by-job", table(label, [first, ...jobs.map(column)], rows));
}

export function measureCell({ values, errors, best, format }, row) {
  const isBest = best !== null && values[row] === best;
  const error = errors?.[row] && element("span.muted", ` ± ${format(errors[row])}`);
  return [element(isBest ? "strong" : "span", format(values[row])), error];
}

export function unlikeNotice(measures) {
  const message =
    "Some scores are not known to be of the same observations, so they have no winner. " +
    "Give the jobs the same rows, target and hold-out.";
  return measures.some(({ isFair }) => !isFair) && notice("plain", message);
}

function warningsOf({ warnings }) {
  return warnings.length ? warnings.map((each) => element("p", element("small", each))) : "–";
}

export function verdictBadge({ verdict, final }) {
  if (!verdict) return "–";
  const badge = element(`span.badge.${verdictTone(verdict.status)}`, phrase(verdict.status));
  return [badge, !final && element("small", " not final")];
}
