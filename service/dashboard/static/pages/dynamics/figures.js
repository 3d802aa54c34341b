// The figures of a series: a fan chart over its data, its residuals, and a phase portrait.

import { GREY, RED, colour, faded } from "../../charts/colours.js";
import { band, line } from "../../charts/curves.js";
import { plainLabel } from "../../charts/plotly.js";
import { estimate } from "../../core/format.js";

// The width of a normal's 90% band.
export const BAND_DEVIATIONS = 3.3;
// The places of the 5%, 25%, 50%, 75% and 95% quantiles in a fan.
const [LOWEST, LOW, MEDIAN, HIGH, HIGHEST] = [0, 1, 2, 3, 4];
// A censored value points to the side on which the true one lies.
const LIMITS = { 1: "triangle-down-open", "-1": "triangle-up-open" };
const AXIS = { hoverformat: ".4~g" };

/** `end` is the time at which the data ends, if that is to be marked. */
export function fanFigure({ times, states, dose_times: doses }, name, color, end) {
  const { state, observation, observed_times: at, observed_values: values } = states[name];
  // A limit is null once too many draws have blown up. Its band then reaches as far as any does.
  const known = [state, observation ?? [], values].flat(2).filter(Number.isFinite);
  const [least, most] = [Math.min, Math.max].map((pick) =>
    known.reduce((a, b) => pick(a, b), known[0]),
  );
  const shade = (fan, from, to, tone) => ({
    ...band(
      times,
      fan[from].map((it) => it ?? least),
      fan[to].map((it) => it ?? most),
      tone,
    ),
    line: { width: 0 },
  });
  const path = [
    shade(state, LOWEST, HIGHEST, color),
    shade(state, LOW, HIGH, color),
    line(times, state[MEDIAN], color, {
      mode: times.length > 1 ? "lines" : "markers",
      ...limits(state),
    }),
  ];
  const mark = { type: "line", x0: end, x1: end, y0: 0, y1: 1, yref: "paper" };
  const label = {
    text: "data ends",
    textposition: "end",
    textangle: 0,
    xanchor: "right",
    yanchor: "top",
  };
  const shapes =
    end === undefined ? [] : [{ ...mark, label, line: { color: GREY, width: 1, dash: "dot" } }];
  return {
    title: name,
    note: "The median, with 50% and 90% bands",
    curves: [
      observation && {
        name: "new observations",
        colour: GREY,
        traces: [
          shade(observation, LOWEST, HIGHEST, GREY),
          line(times, observation[MEDIAN], GREY, {
            mode: "lines",
            width: 0,
            ...limits(observation),
          }),
        ],
      },
      { name: "state", colour: color, traces: path },
      ...dataCurves(at, values, states[name].held_out, color, states[name].censored),
      doses?.length > 0 && doseCurve(doses, state[LOWEST]),
    ].filter(Boolean),
    x: timeAxis(times),
    y: AXIS,
    layout: { shapes },
  };
}

/** What has the pointer tell a median and its 90% band. */
function limits(fan) {
  const words = (median, index) => {
    const [from, to] = [fan[LOWEST][index], fan[HIGHEST][index]];
    const shown = (value) => estimate(value, (to - from) / BAND_DEVIATIONS);
    return `${shown(median)} (90%: ${shown(from)} to ${shown(to)})`;
  };
  return { customdata: fan[MEDIAN].map(words), hovertemplate: "%{customdata}" };
}

function timeAxis(times) {
  return { title: "Time", ...(typeof times[0] === "string" ? { type: "date" } : AXIS) };
}

/** `medians` are those of the fit, at the observations' own times. */
export function residualFigure(name, observed, medians, color) {
  const { observed_times: times, observed_values: values, held_out: heldOut, censored } = observed;
  const residuals = values.map((value, index) =>
    medians[index] === null ? null : value - medians[index],
  );
  return {
    title: `Residuals of ${name}`,
    note: "Each observation less the fit's median",
    curves: dataCurves(times, residuals, heldOut, color, censored),
    x: timeAxis(times),
    y: { ...AXIS, zeroline: true, zerolinecolor: GREY },
  };
}

export function phaseFigure({ states }, acrossName, upName) {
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
