// The spec that the answers to the dynamics form stand for.

import { numberOrText } from "../../parts/inputs.js";
import { freeNames, readEquations } from "./equations.js";
import { runOf } from "./length.js";
import { STARTING_MODELS } from "./starting_models.js";

export const USUAL_FACTOR = 10;
const HELD_OUT_SHARE = 0.2;

/** The form's equations, with the free names that are columns, and those that are parameters. */
export function partsOf(form, dataset) {
  const equations = readEquations(form.equations);
  const unobserved = equations.filter(({ name, isState }) => isState && !form.columns[name]);
  const names = freeNames(
    equations,
    unobserved.map(({ name }) => form.initial[name] ?? ""),
  );
  const isColumn = (name) => dataset.columns.some((column) => column.name === name);
  return {
    equations,
    inputs: names.filter(isColumn),
    parameters: names.filter((name) => !isColumn(name)),
  };
}

/** `guesses` stand in for the parameters' sizes that the form leaves empty. */
export function dynamicsSpec(form, dataset, guesses) {
  const isNeural = !STARTING_MODELS[form.model].equations;
  const { model, ...roles } = isNeural ? neuralModel(form) : writtenModel(form, dataset, guesses);
  const data = {
    dataset: dataset.name,
    time: form.time || undefined,
    series: form.series || undefined,
    ...roles,
    doses: form.dose ? [{ amount: numberOrText(form.dose) }] : undefined,
    validation: form.holdsOut ? HELD_OUT_SHARE : undefined,
  };
  return { name: dataset.name, task: "dynamics", data, model, run: runOf(form) };
}

function neuralModel({ roles }) {
  const having = (role) => Object.keys(roles).filter((column) => roles[column] === role);
  return { observe: having("observed"), inputs: unlessEmpty(having("input")) };
}

function writtenModel(form, dataset, guesses) {
  const { equations, inputs, parameters } = partsOf(form, dataset);
  const byName = (list, valueOf) =>
    unlessEmpty(Object.fromEntries(list.map((each) => [each.name ?? each, valueOf(each)])));
  function initialOf(name) {
    if (!form.columns[name])
      return form.initial[name] ? numberOrText(form.initial[name]) : undefined;
    // The starting models are of amounts, which the default prior would let be negative.
    const first = guesses[`${name}.initial`];
    return first && logNormal(first, USUAL_FACTOR);
  }
  const state = ({ name, formula }) => ({ rate: formula, initial: initialOf(name) });
  const observed = equations.filter(({ name }) => form.columns[name]);
  if (!observed.length) throw new Error('Say under "Measured in" what the columns measure.');
  return {
    observe: byName(observed, ({ name }) => form.columns[name]),
    inputs: unlessEmpty(inputs),
    model: {
      states:
        byName(
          equations.filter(({ isState }) => isState),
          state,
        ) ?? {},
      quantities: byName(
        equations.filter(({ isState }) => !isState),
        ({ formula }) => formula,
      ),
      parameters: byName(parameters, (name) => priorOf(name, form, guesses[name] ?? 1)),
    },
  };
}

/** A factor of 1 fixes the parameter. */
function priorOf(name, { sizes, factors, varying }, guess) {
  const [size, factor] = [Number(sizes[name] || guess), Number(factors[name] || USUAL_FACTOR)];
  if (factor === 1 && Number.isFinite(size)) return size;
  if (!(size > 0 && factor > 1)) {
    throw new Error(
      `Give ${name} a size above 0 and a factor above 1, or a factor of 1 to fix it.`,
    );
  }
  return { ...logNormal(size, factor), varies: varying[name] ? { type: "lognormal" } : undefined };
}

/** It has 95% of its mass within that factor of the size. */
function logNormal(size, factor) {
  const [loc, scale] = [Math.log(size), Math.log(factor) / 2].map((it) => Number(it.toFixed(3)));
  return { type: "lognormal", loc, scale };
}

function unlessEmpty(collection) {
  return Object.keys(collection).length ? collection : undefined;
}
