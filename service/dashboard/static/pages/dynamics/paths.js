// The fit to each series. The report has the first few, and the server works out any other.

import { colour } from "../../charts/colours.js";
import { chartGrid } from "../../charts/grid.js";
import { element, show } from "../../core/dom.js";
import { onChange } from "../../core/polling.js";
import { field } from "../../parts/blocks.js";
import { checkbox, chooser } from "../../parts/inputs.js";
import { loading, notice } from "../../parts/states.js";
import { fanFigure, phaseFigure, residualFigure } from "./figures.js";
import { forecast, readSeries, trajectoryOf } from "./series.js";
import { evenTimes } from "./times.js";

// As in the report's own charts.
const [TIMES, REACH, MOST_CHARTS] = [160, 1.15, 12];
const NO_DATA =
  "The job's data set is gone or replaced, so only the report's own series are shown.";

export function pathsSection({ path, signal }) {
  const [choices, status, grid] = [element("div.pair"), element("div"), chartGrid(signal)];
  grid.element.classList.add("filling");
  const section = element("div.stack", choices, status, grid.element);
  const chosen = {};
  let [job, trajectories, first, drawing] = [];

  const choosing = (key) => (value) => {
    chosen[key] = value;
    draw();
  };

  function drawChoices(names, states) {
    const axis = (key, label) =>
      field(`The phase portrait's ${label} axis`, chooser(states, chosen[key], choosing(key)));
    show(
      choices,
      names.length > 1 && field("Series", chooser(names, chosen.series, choosing("series"))),
      first &&
        element("label.row", checkbox(chosen.residuals, choosing("residuals")), "Show residuals"),
      states.length > 2 && [axis("across", "x"), axis("up", "y")],
    );
    choices.hidden = !choices.hasChildNodes();
  }

  async function figuresOf({ series: name, across, up, residuals }) {
    const stored = trajectories.find(({ series }) => series === name);
    const series = first && (await readSeries(path, first.names.indexOf(name), signal));
    const bandsAt = (times) => {
      show(status, loading("Solving the draws"));
      return forecast(path, job, { series: name, times }, signal);
    };
    const trajectory =
      stored ??
      trajectoryOf(series, await bandsAt(evenTimes(series.start, series.end, TIMES, REACH)));
    const states = Object.keys(trajectory.states).slice(0, MOST_CHARTS);
    const figures = states.map((state, index) =>
      fanFigure(trajectory, state, colour(index), series?.end),
    );
    if (stored && states.length > 1) figures.push(phaseFigure(stored, across, up));
    for (const [index, state] of states.entries()) {
      const observed = residuals && series.observed[state];
      if (!observed?.observed_times?.length) continue;
      const bands = await bandsAt(observed.observed_times);
      const { median } = bands.states[state] ?? bands.quantities[state];
      figures.push(residualFigure(state, observed, median, colour(index)));
    }
    return figures;
  }

  async function draw() {
    const mine = (drawing = figuresOf(chosen).catch((error) => error));
    const outcome = await mine;
    if (mine !== drawing || signal.aborted) return;
    const failed = outcome instanceof Error;
    show(status, failed && notice("bad", outcome.message), !first && notice("plain", NO_DATA));
    await grid.draw(failed ? [] : outcome);
  }

  const refresh = onChange(async (latest) => {
    trajectories = latest ?? [];
    section.hidden = !trajectories.length;
    if (section.hidden) return;
    if (first === undefined) first = await readSeries(path, 0, signal);
    const states = Object.keys(trajectories[0].states);
    Object.assign(chosen, {
      series: trajectories[0].series,
      across: states[0],
      up: states[1],
      ...chosen,
    });
    drawChoices(first?.names ?? trajectories.map(({ series }) => series), states);
    draw(); // Not awaited, as the page goes on refreshing while the server solves.
  });

  function update(latest, report) {
    job = latest;
    return refresh(report.trajectories);
  }

  return { element: section, update };
}
