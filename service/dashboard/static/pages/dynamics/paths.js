// The fit to each series: a fan chart over the data for each state, and a phase portrait.

import { GREY, RED, colour, faded } from "../../charts/colours.js";
import { band, line } from "../../charts/curves.js";
import { chartGrid } from "../../charts/grid.js";
import { plainLabel } from "../../charts/plotly.js";
import { element, show } from "../../core/dom.js";
import { onChange } from "../../core/polling.js";
import { field } from "../../parts/blocks.js";

// The places of the 5%, 25%, 50%, 75% and 95% quantiles in a fan.
const [LOWEST, LOW, MEDIAN, HIGH, HIGHEST] = [0, 1, 2, 3, 4];
// A censored value points to the side on which the true one lies.
const LIMITS = { 1: "triangle-down-open", "-1": "triangle-up-open" };
const AXIS = { hoverformat: ".4~g" };

export function pathsSection({ signal }) {
  const [choices, grid] = [element("div.pair"), chartGrid(signal)];
  grid.element.classList.add("filling");
  const section = element("div.stack", choices, grid.element);
  const chosen = { series: 0, across: 0, up: 1 };
  let trajectories = [];

  function chooser(key, label, names) {
    const onchange = ({ target }) => {
      chosen[key] = target.selectedIndex;
      draw();
    };
    const option = (name, index) => element("option", { selected: index === chosen[key] }, name);
    return field(label, element("select", { onchange }, names.map(option)));
  }

  async function draw() {
    section.hidden = !trajectories.length;
    if (section.hidden) return;
    const trajectory = trajectories[chosen.series];
    const [series, states] = [trajectories.map((it) => it.series), Object.keys(trajectory.states)];
    show(
      choices,
      series.length > 1 && chooser("series", "Series", series),
      states.length > 2 && [
        chooser("across", "The phase portrait's x axis", states),
        chooser("up", "The phase portrait's y axis", states),
      ],
    );
    choices.hidden = !choices.hasChildNodes();
    const figures = states.map((name, index) => fanFigure(trajectory, name, colour(index)));
    if (states.length > 1) {
      figures.push(phaseFigure(trajectory, states[chosen.across], states[chosen.up]));
    }
    await grid.draw(figures);
  }

  const refresh = onChange((latest) => {
    trajectories = latest ?? [];
    return draw();
  });
  return { element: section, update: (_, report) => refresh(report.trajectories) };
}

function fanFigure({ times, states, dose_times: doses }, name, color) {
  const { state, observation, observed_times: at, observed_values: values } = states[name];
  const shade = (fan, from, to, tone) => ({
    ...band(times, fan[from], fan[to], tone),
    line: { width: 0 },
  });
  const path = [
    shade(state, LOWEST, HIGHEST, color),
    shade(state, LOW, HIGH, color),
    line(times, state[MEDIAN], color),
  ];
  return {
    title: name,
    note: "The median, with 50% and 90% bands",
    curves: [
      observation && {
        name: "new observations",
        colour: GREY,
        traces: [shade(observation, LOWEST, HIGHEST, GREY)],
      },
      { name: "state", colour: color, traces: path },
      ...dataCurves(at, values, states[name].held_out, color, states[name].censored),
      doses?.length > 0 && doseCurve(doses, state[LOWEST]),
    ].filter(Boolean),
    x: { title: "Time", ...(typeof times[0] === "string" ? { type: "date" } : AXIS) },
    y: AXIS,
  };
}

function phaseFigure({ states }, acrossName, upName) {
  const [across, up, color] = [states[acrossName], states[upName], colour(4)];
  const path = (x, index) => ({
    ...line(x, up.draws[index], faded(color, 0.45), { width: 1 }),
    hoverinfo: "skip",
  });
  const partners = new Map(up.observed_times.map((time, index) => [time, index]));
  const paired = across.observed_times.flatMap((time, index) =>
    partners.has(time) ? [[index, partners.get(time)]] : [],
  );
  const x = paired.map(([index]) => across.observed_values[index]);
  const y = paired.map(([, index]) => up.observed_values[index]);
  const heldOut = paired.map(([index]) => across.held_out[index]);
  return {
    title: "Phase portrait",
    note: `The paths of ${across.draws.length} draws`,
    curves: [
      { name: "draws", colour: color, traces: across.draws.map(path) },
      ...dataCurves(x, y, heldOut, color),
    ],
    x: { title: plainLabel(acrossName), ...AXIS },
    y: { title: plainLabel(upName), ...AXIS },
    layout: { hovermode: "closest" },
  };
}

/** Marks under the path, at the times of the doses. */
function doseCurve(times, lowest) {
  const floor = Math.min(...lowest.filter(Number.isFinite));
  const marker = { color: GREY, size: 9, symbol: "arrow-up" };
  const trace = { x: times, y: times.map(() => floor), mode: "markers", marker, hoverinfo: "x" };
  return { name: "doses", colour: GREY, traces: [trace] };
}

function dataCurves(x, y, heldOut, color, censored = []) {
  const curve = (name, wanted, tone, symbol) => {
    const pick = (values) => values.filter((_, index) => heldOut[index] === wanted);
    const trace = { x: pick(x), y: pick(y), mode: "markers" };
    const symbols = censored.length ? pick(censored).map((side) => LIMITS[side] ?? symbol) : symbol;
    const marker = { color: tone, size: 6, symbol: symbols };
    return trace.x.length ? [{ name, colour: tone, traces: [{ ...trace, marker }] }] : [];
  };
  return [...curve("observed", false, color, "circle"), ...curve("held out", true, RED, "diamond")];
}
