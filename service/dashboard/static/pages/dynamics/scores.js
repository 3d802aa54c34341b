// How well a dynamics job's bands fit each state, where it was fitted and where it was held out.

import { element, show } from "../../core/dom.js";
import { count, number, percent, phrase } from "../../core/format.js";
import { card, table } from "../../parts/blocks.js";
import { splitsOf } from "../../parts/scores.js";

const figure = (title, key, format) => ({ title, kind: "figure", cell: (row) => format(row[key]) });
const COLUMNS = [
  { title: "Split", cell: ({ split }) => element("strong", phrase(split)) },
  { title: "Observed", cell: ({ state }) => element("code", state) },
  figure("RMSE", "rmse", number),
  figure("Of a constant", "blind_rmse", number),
  figure("CRPS", "crps", number),
  figure("In the 90% band", "coverage", percent(0)),
  figure("Observations", "examples", count),
];

export function seriesScoresSection() {
  const section = element("div");

  function update(_, report) {
    const rows = splitsOf(report).flatMap(([split, { states }]) =>
      Object.entries(states).map(([state, scores]) => ({ split, state, ...scores })),
    );
    show(section, rows.length > 0 && card("Scores", table("Scores", COLUMNS, rows)));
  }

  return { element: section, update };
}
