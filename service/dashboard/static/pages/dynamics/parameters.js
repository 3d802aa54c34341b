// The named parameters of a dynamics job: their summaries, and their marginal distributions.

import { colour, faded } from "../../charts/colours.js";
import { chartGrid } from "../../charts/grid.js";
import { element, show } from "../../core/dom.js";
import { count, estimate, fixed, number } from "../../core/format.js";
import { onChange } from "../../core/polling.js";
import { card, table } from "../../parts/blocks.js";

const MOST_CHARTED = 12;

const figure = (title, key, format) => ({ title, kind: "figure", cell: (row) => format(row[key]) });
const located = (title, key) => ({ title, kind: "figure", cell: (row) => estimate(row[key], row.sd) });
const COLUMNS = [
  { title: "Parameter", cell: ({ name }) => element("code", name) },
  located("Mean", "mean"),
  figure("SD", "sd", number),
  located("5%", "q05"),
  located("Median", "q50"),
  located("95%", "q95"),
  figure("R-hat", "rhat", fixed(3)),
  figure("Bulk ESS", "ess_bulk", count),
];

export function parametersSection({ signal }) {
  const [summary, grid] = [element("div"), chartGrid(signal)];
  const section = element("div.stack", summary, grid.element);
  const draw = onChange(async (parameters) => {
    const rows = Object.entries(parameters ?? {}).map(([name, figures]) => ({ name, ...figures }));
    section.hidden = !rows.length;
    if (section.hidden) return;
    show(summary, card("Parameters", table("Parameters", COLUMNS, rows)));
    await grid.draw(rows.slice(0, MOST_CHARTED).map(marginalFigure));
  });
  return { element: section, update: (_, report) => draw(report.parameters) };
}

function marginalFigure({ name, edges, density, sd, q05, q95 }) {
  const x = density.map((_, bin) => (edges[bin] + edges[bin + 1]) / 2);
  const color = x.map((centre) => faded(colour(0), q05 <= centre && centre <= q95 ? 0.8 : 0.35));
  return {
    title: name,
    note: `90% between ${estimate(q05, sd)} and ${estimate(q95, sd)}`,
    curves: [{ traces: [{ type: "bar", x, y: density, marker: { color } }] }],
    x: { hoverformat: ".7~g" },
    y: { title: "Density", hoverformat: ".3~g" },
    layout: { bargap: 0.06 },
  };
}
