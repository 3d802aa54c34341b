// A dynamics spec's data, under what its priors alone would simulate.

import { colour } from "../../charts/colours.js";
import { chartGrid } from "../../charts/grid.js";
import { post } from "../../core/api.js";
import { element, show } from "../../core/dom.js";
import { loading, notice } from "../../parts/states.js";
import { fanFigure } from "../dynamics/figures.js";
import { QUANTILES, trajectoryOf } from "../dynamics/series.js";
import { evenTimes } from "../dynamics/times.js";

const [DRAWS, TIMES, MOST_CHARTS] = [200, 80, 4];

export function priorChart(signal) {
  const [status, grid] = [element("div"), chartGrid(signal)];
  const ask = (path, body) => post(path, JSON.stringify(body), { signal });
  let [wanted, isBusy] = [null, false];

  async function simulate(spec) {
    if (spec?.task !== "dynamics") return [];
    show(status, loading("Simulating from the priors"));
    const series = await ask("observations", spec);
    const times = evenTimes(series.start, series.end, TIMES);
    const bands = await ask("simulate", { spec, times, draws: DRAWS, quantiles: QUANTILES });
    const trajectory = trajectoryOf(series, bands);
    const shown = Object.entries(series.observed).slice(0, MOST_CHARTS);
    return shown.map(([name, { observed_values: values }], index) => ({
      ...fanFigure(trajectory, name, colour(index)),
      title: `${name} under the priors`,
      y: { hoverformat: ".4~g", range: around(values) },
    }));
  }

  /** One at a time, and then the latest: to give up on a simulation would restart the simulator. */
  async function update(spec) {
    wanted = spec;
    if (isBusy) return;
    isBusy = true;
    const outcome = await simulate(spec).catch((error) => error);
    isBusy = false;
    if (signal.aborted) return;
    if (wanted !== spec) return update(wanted);
    show(status, outcome instanceof Error && notice("doubt", outcome.message, "No simulation"));
    await grid.draw(outcome instanceof Error ? [] : outcome);
  }

  return { element: element("div.stack", status, grid.element), update };
}

/** A prior's band may be vast, so the axis is that of the data, with room on both sides. */
function around(values) {
  const [least, most] = [Math.min(...values), Math.max(...values)];
  return most > least ? [least - (most - least) / 2, most + (most - least)] : undefined;
}
