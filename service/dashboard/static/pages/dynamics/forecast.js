// A forecast at chosen times, as charts and as a table that can be saved.

import { colour } from "../../charts/colours.js";
import { chartGrid } from "../../charts/grid.js";
import { element, show } from "../../core/dom.js";
import { count, counted } from "../../core/format.js";
import { card, table, withInterval } from "../../parts/blocks.js";
import { loading, notice } from "../../parts/states.js";
import { BAND_DEVIATIONS, fanFigure } from "./figures.js";
import { forecastForm } from "./forecast_form.js";
import { forecast, readSeries, trajectoryOf } from "./series.js";

const [MOST_CHARTS, MOST_ROWS] = [12, 200];
const KINDS = { states: "state", quantities: "quantity", observations: "observation" };

export function forecastSection({ path, signal }) {
  const [result, grid] = [element("div.stack", { "aria-live": "polite" }), chartGrid(signal)];
  grid.element.classList.add("filling");
  const section = element("div.stack", { hidden: true });
  const storageKey = `bnode-forecast-${path}`;
  let [job, first, form, file] = [];
  signal.addEventListener("abort", () => URL.revokeObjectURL(file));

  async function answer() {
    const question = form.question();
    const [bands, series] = await Promise.all([
      forecast(path, job, question, signal),
      first && readSeries(path, first.names.indexOf(question.series), signal),
    ]);
    // The data say nothing of another subject, or of what did not happen.
    const changes = [question.inputs, question.initial, question.parameters].flatMap(Object.keys);
    const own = question.new || question.doses || changes.length ? null : series;
    const trajectory = trajectoryOf(own, bands);
    const figure = (name, index) => ({
      ...fanFigure(trajectory, name, colour(index), own?.end),
      title: `Forecast of ${name}`,
    });
    URL.revokeObjectURL(file);
    file = URL.createObjectURL(new Blob([asCsv(bands)], { type: "text/csv" }));
    const link = element(
      "a.button",
      { href: file, download: `${job.name}-forecast.csv` },
      "Save as CSV",
    );
    const rest =
      bands.times.length > MOST_ROWS ? ` The file has all ${count(bands.times.length)} times.` : "";
    show(
      result,
      bands.warnings
        .filter((each) => !job.warnings.includes(each))
        .map((each) => notice("doubt", each)),
      element("div.tall", bandTable(bands, Object.keys(trajectory.states))),
      element(
        "div.row",
        link,
        element("small", `Medians and 90% intervals, from ${counted(bands.draws, "draw")}.${rest}`),
      ),
    );
    await grid.draw(Object.keys(trajectory.states).slice(0, MOST_CHARTS).map(figure));
  }

  async function onsubmit(event) {
    event.preventDefault();
    button.disabled = true;
    show(result, loading("Solving the draws"));
    await grid.draw([]);
    await answer().catch((error) => show(result, notice("bad", error.message)));
    button.disabled = false;
  }

  const button = element("button.primary", { type: "submit" }, "Forecast");

  async function update(latest, report) {
    job = latest;
    if (form || !job.draws) return;
    first = await readSeries(path, 0, signal);
    const names = first?.names ?? report.trajectories?.map(({ series }) => series) ?? [];
    const answers = JSON.parse(sessionStorage.getItem(storageKey) ?? "{}");
    form = forecastForm(job.spec, names, first, answers, () =>
      sessionStorage.setItem(storageKey, JSON.stringify(answers)),
    );
    const whole = element(
      "form.stack",
      { onsubmit },
      form.fields,
      element("div.row", button),
      result,
    );
    section.append(card("Forecast", whole), grid.element);
    section.hidden = false;
  }

  return { element: section, update };
}

/** Each of those names, and beside it a new observation of it, if it is observed. */
function bandTable({ times, states, quantities, observations }, names) {
  const column = (title, { median, lower, upper }) => ({
    title,
    kind: "figure",
    cell: (row) =>
      withInterval(
        median[row],
        lower[row],
        upper[row],
        (upper[row] - lower[row]) / BAND_DEVIATIONS,
      ),
  });
  const columns = names.flatMap((name) => [
    column(name, states[name] ?? quantities[name]),
    ...(observations[name] ? [column(`${name}, as measured`, observations[name])] : []),
  ]);
  const rows = [...times.keys()].slice(0, MOST_ROWS);
  return table(
    "Forecast",
    [{ title: "Time", cell: (row) => String(times[row]) }, ...columns],
    rows,
  );
}

/** No cell needs quotes, since the names are those of an expression. */
function asCsv(bands) {
  const rows = Object.entries(KINDS).flatMap(([key, kind]) =>
    Object.entries(bands[key]).flatMap(([name, { median, lower, upper }]) =>
      bands.times.map((time, row) => [time, name, kind, median[row], lower[row], upper[row]]),
    ),
  );
  return [["time", "name", "kind", "median", "q05", "q95"], ...rows, []].join("\n");
}
