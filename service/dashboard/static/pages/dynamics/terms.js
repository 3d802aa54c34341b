// What a dynamics model's networks have learned: each term along each of its arguments.

import { GREY, colour } from "../../charts/colours.js";
import { band, line } from "../../charts/curves.js";
import { chartGrid } from "../../charts/grid.js";
import { plainLabel } from "../../charts/plotly.js";
import { number } from "../../core/format.js";
import { onChange } from "../../core/polling.js";

const AXIS = { hoverformat: ".4~g" };

export function termsSection({ signal }) {
  const grid = chartGrid(signal);
  const draw = onChange(async (terms) => {
    grid.element.hidden = !terms?.length;
    await grid.draw((terms ?? []).map(termFigure));
  });
  return { element: grid.element, update: (_, report) => draw(report.terms) };
}

function termFigure({ term, argument, points, covered, others, outputs }) {
  const [[lowest, low, median, high, highest], color] = [outputs, colour(2)];
  const shade = (from, to) => ({ ...band(points, from, to, color), line: { width: 0 } });
  const floor = Math.min(...lowest.filter(Number.isFinite));
  const held = Object.entries(others).map(([name, value]) => `${name} = ${number(value)}`);
  const middle = line(points, median, color, { mode: "lines" });
  const traces = [shade(lowest, highest), shade(low, high), middle];
  const range = line(covered, [floor, floor], GREY, { width: 5, mode: "lines", hoverinfo: "x" });
  return {
    title: `${term} along ${argument}`,
    note: `The median, with 50% and 90% bands${held.length ? `, at ${held.join(", ")}` : ""}`,
    curves: [
      { name: "learned", colour: color, traces },
      { name: "range of the data", colour: GREY, traces: [range] },
    ],
    x: { title: plainLabel(argument), ...AXIS },
    y: AXIS,
  };
}
