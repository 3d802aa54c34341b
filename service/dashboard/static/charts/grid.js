import { element } from "../core/dom.js";
import { Chart } from "./chart.js";
import { loadPlotly } from "./plotly.js";

/** Charts side by side, for as long as `signal` has not aborted. `draw` takes all their figures. */
export function chartGrid(signal, onZoom) {
  const grid = element("div.charts");
  let charts = [];

  async function draw(figures) {
    if (figures.length) await loadPlotly();
    if (signal.aborted) return;
    for (const chart of charts.slice(figures.length)) chart.remove();
    charts = figures.map((figure, index) => {
      const chart = charts[index] ?? new Chart(onZoom);
      if (!charts[index]) grid.append(chart.element);
      chart.draw(figure);
      return chart;
    });
  }

  signal.addEventListener("abort", () => charts.forEach((chart) => chart.remove()));
  return { element: grid, draw };
}
