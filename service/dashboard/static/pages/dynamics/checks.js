// The checks of a dynamics model itself: cross-validation, and patterns in the residuals.

import { element, show } from "../../core/dom.js";
import { count, fixed, number } from "../../core/format.js";
import { card, facts, table } from "../../parts/blocks.js";

const PATTERNS = {
  correlation: "Correlation with the next",
  trend: "Trend in time (share of variance)",
  series: "Between series (share of variance)",
};
const COLUMNS = [
  { title: "Observed", cell: ({ name }) => element("code", name) },
  { title: "Pattern", cell: ({ kind }) => PATTERNS[kind] },
  { title: "Size", kind: "figure", cell: ({ size }) => fixed(2)(size) },
  { title: "p-value", kind: "figure", cell: ({ p_value: p }) => (p < 1e-3 ? "< 0.001" : number(p)) },
];

export function modelChecksSection() {
  const section = element("div.stack");

  function update(_, { loo, residuals }) {
    const rows = Object.entries(residuals ?? {}).flatMap(([name, patterns]) =>
      Object.entries(patterns).flatMap(([kind, found]) => (found ? [{ name, kind, ...found }] : [])),
    );
    show(
      section,
      loo && card("Leave-one-out cross-validation", looFacts(loo)),
      rows.length > 0 && card("Residuals", table("Residuals", COLUMNS, rows)),
    );
    section.hidden = !section.hasChildNodes();
  }

  return { element: section, update };
}

function looFacts({ elpd, se, p_loo: effective, unreliable, observations }) {
  return facts([
    ["Log density (higher is better)", `${fixed(1)(elpd)} ± ${fixed(1)(se)}`],
    ["Effective parameters", fixed(1)(effective)],
    ["Too influential to estimate", `${count(unreliable)} of ${count(observations)} observations`],
  ]);
}
