// A job as it runs: three answers, and the curves behind them.

import { chartGrid } from "../../charts/grid.js";
import { readChains } from "../../charts/chains.js";
import { POINTS, Zoom } from "../../charts/zoom.js";
import { isActive } from "../../core/activity.js";
import { get } from "../../core/api.js";
import { element, show } from "../../core/dom.js";
import { onChange } from "../../core/polling.js";
import { empty } from "../../parts/states.js";
import { answers } from "./answers.js";
import { figuresOf } from "./figures.js";
import { memoryCap } from "./memory.js";

export function liveView({ path, query, signal, refresh }) {
  const zoom = new Zoom(query, refresh);
  const grid = chartGrid(signal, zoom.set);
  const [summary, absence] = [element("div.tiles"), element("div")];
  const metrics = (asked) => get(`${path}/metrics`, asked, signal);

  const load = onChange(async ([job, range]) => {
    const { query: steps, axis } = zoom.over(job.step);
    const [chains, stored, report, devices, whole] = await Promise.all([
      readChains(job, steps, signal),
      metrics({ ...steps, names: "draw_bytes" }),
      get(`${path}/report`, {}, signal),
      get("devices", {}, signal),
      range && metrics({ points: POINTS }),
    ]);
    const cap = memoryCap(job, devices.items);
    show(summary, answers(job, whole ?? chains[0], cap, report));
    show(absence, !job.step && noSteps(job));
    zoom.element.hidden = !job.step;
    await grid.draw(job.step ? figuresOf({ job, chains, stored, cap, report, axis }) : []);
  });

  return {
    element: element("div.stack", summary, absence, zoom.element, grid.element),
    update: (job) => load([job, zoom.range]),
  };
}

function noSteps(job) {
  if (!isActive(job)) return empty("No curves", "The job ended before its first step.");
  return empty("No steps yet", "The curves begin once a worker has loaded the data and the model.");
}
