// R-hat and effective sample size, and the traces that they were worked out from.

import { colour, MOST_CHAINS } from "../../charts/colours.js";
import { line } from "../../charts/curves.js";
import { chartGrid } from "../../charts/grid.js";
import { element, show } from "../../core/dom.js";
import { count, fixed, number, phrase } from "../../core/format.js";
import { onChange } from "../../core/polling.js";
import { card, table } from "../../parts/blocks.js";
import { notice } from "../../parts/states.js";

const STATISTICS = [
  { key: "rhat", title: "R-hat", format: fixed(3) },
  { key: "ess_bulk", title: "Bulk ESS", format: count },
  { key: "ess_tail", title: "Tail ESS", format: count },
];

export function mixingSection({ signal }) {
  const [summary, grid] = [element("div"), chartGrid(signal)];
  const section = element("div.stack", summary, grid.element);

  const draw = onChange(async (diagnostics) => {
    const { mixing, failures = [] } = diagnostics ?? {};
    section.hidden = !mixing && !failures.length;
    if (section.hidden) return;
    const missing = failures.map((failure) => notice("doubt", failure));
    const notes = element("small.footnote", remarks(diagnostics).join(" "));
    show(summary, card("Mixing", mixing && statistics(mixing), missing, notes));
    const traces = mixing ? [{ ...mixing.log_density, name: "Log density" }, ...mixing.worst] : [];
    await grid.draw(traces.map((trace) => traceFigure(trace, mixing.steps)));
  });

  return { element: section, update: (_, report) => draw(report.diagnostics) };
}

function statistics(mixing) {
  const column = (title, read) => ({ title, kind: "figure", cell: (row) => row.format(read(row)) });
  const spread = (part) => column(phrase(part), ({ key }) => mixing[key]?.[part]);
  const columns = [
    { title: `Over ${count(mixing.quantities)} quantities`, cell: (row) => row.title },
    ...["median", "worst_tenth", "worst"].map(spread),
    column("Log density", ({ key }) => mixing.log_density[key]),
  ];
  return table("Mixing", columns, STATISTICS);
}

function remarks({ mixing, kinetic_temperature: kinetic, widenings, tolerance, transitions }) {
  const mean = (values) => values.reduce((sum, each) => sum + each) / values.length;
  return [
    mixing && !mixing.rhat && "There are too few draws for R-hat and ESS.",
    mixing?.rhat_limit && `The verdict accepts an R-hat of up to ${fixed(3)(mixing.rhat_limit)}.`,
    mixing?.nested_rhat &&
      `Nested R-hat is ${fixed(3)(mixing.nested_rhat.worst_tenth)} or less for nine tenths.`,
    mixing?.single_chain && "With one chain, R-hat compares its quarters: the weaker test.",
    mixing?.stuck_quantities && `${count(mixing.stuck_quantities)} quantities never change.`,
    kinetic &&
      `Kinetic temperature: ${kinetic.means.map(number).join(", ")}, for a target of ${kinetic.target}.`,
    widenings &&
      `The draws' width over the posterior's, at worst: ${widenings.map((each) => (each ? number(each) : "unstable")).join(", ")}.`,
    transitions?.narrowest &&
      `The draws' width over the posterior's, where that is least: ${number(mean(transitions.narrowest))}.`,
    transitions?.energy_error && `Energy error: ${number(mean(transitions.energy_error))}.`,
    tolerance &&
      `A tighter solver moves predictions by ${number(tolerance.mean_change)} on average.`,
  ].filter(Boolean);
}

function traceFigure(trace, steps) {
  const known = STATISTICS.filter(({ key }) => trace[key] !== null);
  const curve = (values, chain) => ({
    name: `chain ${chain}`,
    colour: colour(chain),
    traces: [line(steps, values, colour(chain), { mode: steps.length > 1 ? "lines" : "markers" })],
  });
  return {
    title: trace.name,
    note: known.map(({ key, title, format }) => `${title} ${format(trace[key])}`).join(" · "),
    curves: trace.values.slice(0, MOST_CHAINS).map(curve),
    x: { title: "Step", hoverformat: ",d" },
    y: { hoverformat: ".4~g" },
  };
}
