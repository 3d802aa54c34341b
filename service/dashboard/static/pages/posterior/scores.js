// How well the draws predict, and whether they know how well.

import { GREY, colour } from "../../charts/colours.js";
import { guide, line } from "../../charts/curves.js";
import { chartGrid } from "../../charts/grid.js";
import { element, show } from "../../core/dom.js";
import { count, fixed, percent, phrase } from "../../core/format.js";
import { onChange } from "../../core/polling.js";
import { card, table } from "../../parts/blocks.js";
import { SCORES, splitsOf } from "../../parts/scores.js";

const SHARE_AXIS = { range: [-0.02, 1.02], tickformat: ".0%", hoverformat: ".1%" };

export function scoresSection({ signal }) {
  const [summary, grid] = [element("div.stack"), chartGrid(signal)];
  const section = element("div.stack", summary, grid.element);

  const draw = onChange(async (splits) => {
    section.hidden = !splits.length;
    if (section.hidden) return;
    const kinds = SCORES.filter(({ key }) => key in splits[0][1]);
    show(
      summary,
      card("Scores", scoreTable(splits, kinds), splits.map(separation)),
      splits.map(classesCard),
    );
    // A report of the first stored format has the plain numbers only.
    const detailed = splits.filter(([, scores]) => scores.by_draws);
    const byDraws = kinds.slice(0, 2).map((kind) => drawsFigure(detailed, kind));
    await grid.draw(detailed.length ? [calibrationFigure(detailed), ...byDraws] : []);
  });

  return { element: section, update: (_, report) => draw(splitsOf(report)) };
}

function scoreTable(splits, kinds) {
  const rows = splits.flatMap(([split, scores]) => [
    { ...scores, label: element("strong", phrase(split)) },
    scores.draws > 1 && { ...scores.single_draw, label: element("span.muted", "one draw alone") },
  ]);
  const figure = (title, cell) => ({ title, cell, kind: "figure" });
  const columns = [
    { title: "Split", cell: (row) => row.label },
    ...kinds.map(({ key, title, format }) => figure(title, (row) => format(row[key]))),
    figure("Draws", (row) => count(row.draws)),
    figure("Examples", (row) => count(row.examples)),
  ];
  return table("Scores", columns, rows.filter(Boolean));
}

function classesCard([split, { by_class: classes }]) {
  if (!classes?.length) return null;
  const figure = (title, key, format) => ({
    title,
    kind: "figure",
    cell: (row) => format(row[key]),
  });
  const columns = [
    { title: "Class", cell: ({ label }) => element("span.name", String(label)) },
    figure("Examples", "examples", count),
    figure("Recall", "recall", percent(1)),
    figure("AUROC", "auroc", fixed(3)),
    figure("Average precision", "average_precision", fixed(3)),
  ];
  const title = `Each class, on the ${split} split`;
  const content = element("div.tall", table(title, columns, classes));
  return element("details.card", element("summary", title), content);
}

function separation([split, { out_of_distribution: other }]) {
  if (!other) return null;
  const areas = Object.entries(other.auroc).map(
    ([measure, area]) => `${fixed(3)(area)} by ${measure.replaceAll("_", " ")}`,
  );
  const words = `Uncertainty tells ${other.dataset} from the ${split} split with an AUROC of`;
  return element("small.footnote", `${words} ${areas.join(", and ")}.`);
}

function curvesOf(splits, traceOf) {
  return splits.map(([name, scores], index) => ({
    name,
    colour: colour(index),
    traces: [traceOf(scores, colour(index))],
  }));
}

function calibrationFigure(splits) {
  const ofClasses = "reliability" in splits[0][1];
  const curves = curvesOf(splits, ofClasses ? reliability : coverage);
  return {
    title: ofClasses ? "Reliability" : "Coverage of intervals",
    note: "Below the diagonal, it is too sure of itself",
    curves: [...curves, guide("calibrated", GREY, [0, 0], [1, 1])],
    x: { ...SHARE_AXIS, title: ofClasses ? "Confidence" : "Level" },
    y: { ...SHARE_AXIS, title: ofClasses ? "Accuracy" : "Coverage" },
    layout: { hovermode: "closest" },
  };
}

/** A bin's marker grows with its examples, since one of three examples says little. */
function reliability({ reliability: bins, examples }, color) {
  const column = (key) => bins.map((bin) => bin[key]);
  return line(column("confidence"), column("accuracy"), color, {
    width: 1,
    marker: { color, size: bins.map((bin) => 5 + 12 * Math.sqrt(bin.examples / examples)) },
    cliponaxis: false,
    customdata: column("examples"),
    hovertemplate: "%{y} right at %{x} sure, of %{customdata} examples<extra></extra>",
  });
}

function coverage({ intervals }, color) {
  const column = (key) => intervals.map((interval) => interval[key]);
  const hovertemplate = "%{x} intervals hold %{y}<extra></extra>";
  return line(column("level"), column("coverage"), color, { hovertemplate });
}

function drawsFigure(splits, { key, title, ticks }) {
  const column = (scores, name) => scores.by_draws.map((figures) => figures[name]);
  const trace = (scores, color) => line(column(scores, "draws"), column(scores, key), color);
  const tickvals = column(splits[0][1], "draws").filter((draws) => Math.log2(draws) % 1 === 0);
  return {
    title: `${title} by number of draws`,
    note: "Where it levels off, more draws add little",
    curves: curvesOf(splits, trace),
    x: { type: "log", title: "Draws averaged", tickvals, hoverformat: "d" },
    y: { tickformat: ticks, hoverformat: ticks ? ".2%" : ".4~g" },
  };
}
