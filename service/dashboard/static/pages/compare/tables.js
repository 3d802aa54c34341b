// Tables with a column for each job.

import { colour } from "../../charts/colours.js";
import { element } from "../../core/dom.js";
import { count, fixed, phrase } from "../../core/format.js";
import { compactJson, isNested } from "../../core/json.js";
import { card, swatch, table } from "../../parts/blocks.js";
import { stateBadge, stepsOf, verdictTone } from "../../parts/job_labels.js";
import { SCORES } from "../../parts/scores.js";

export function scoresCard(jobs, reports) {
  const mixing = (key) => reports.map((report) => report.diagnostics?.mixing?.[key]?.worst_tenth);
  const rows = [
    ["State", jobs.map(stateBadge)],
    ["Step", jobs.map(stepsOf)],
    ["Verdict", reports.map(verdictBadge)],
    ...["validation", "test"].flatMap((split) => scoreRows(split, jobs, reports)),
    ["R-hat, worst tenth", mixing("rhat").map(fixed(2))],
    ["Bulk ESS, worst tenth", mixing("ess_bulk").map(count)],
    ["Warnings", jobs.map(warningsOf)],
  ];
  return card("Scores", byJob("Scores", jobs, rows));
}

export function differencesCard(jobs) {
  const rows = differences(jobs.map(({ spec }) => ({ ...spec, name: null })));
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

/** The best is bold, if all were scored on one data set. */
function scoreRows(split, jobs, reports) {
  const isFair = new Set(jobs.map(({ spec }) => spec.data?.dataset)).size === 1;
  return SCORES.flatMap(({ key, title, format, higherIsBetter }) => {
    const values = reports.map((report) => report.scores?.[split]?.[key]);
    const known = values.filter(Number.isFinite);
    const best = isFair && known.length > 1 && (higherIsBetter ? Math.max : Math.min)(...known);
    const cell = (value) => element(value === best ? "strong" : "span", format(value));
    return known.length ? [[`${title}, ${split}`, values.map(cell)]] : [];
  });
}

function warningsOf({ warnings }) {
  return warnings.length ? warnings.map((each) => element("p", element("small", each))) : "–";
}

function verdictBadge({ verdict, final }) {
  if (!verdict) return "–";
  const badge = element(`span.badge.${verdictTone(verdict.status)}`, phrase(verdict.status));
  return [badge, !final && element("small", " not final")];
}
