// The form for fitting ODEs to a table: its time and series, the equations, and the priors.

import { mean } from "../../core/activity.js";
import { post } from "../../core/api.js";
import { element, show } from "../../core/dom.js";
import { field, table } from "../../parts/blocks.js";
import { checkbox, chooser, textInput } from "../../parts/inputs.js";
import { notice } from "../../parts/states.js";
import { dynamicsSpec, partsOf, USUAL_FACTOR } from "./dynamics_spec.js";
import { lengthField } from "./length.js";
import { STARTING_MODELS } from "./starting_models.js";

const TIME = /^(t|(time|date|day|week|year|hour|minute|second)s?)($|[^a-z])/i;
const SERIES = /^(id|series|subject|run|patient|replicate)$/i;
// The columns of a dosing record that are not measurements.
const DOSING = /^(amt|evid|cmt|mdv|rate|dur|addl|ii|ss|dvid|cens)$/i;
// What the server calls a first column with no name, as R and pandas write their rows' numbers.
const ROW_NAMES = "column_1";
const ROLES = [
  ["observed", "Observed"],
  ["input", "An input"],
  ["", "Not used"],
];
const EQUATIONS_HINT =
  "One on each line: x' = … for a state, and y = … for a quantity. Any other name is a column, which is then an input, or a parameter.";

/** The name of the column that seems to hold times, if any. */
export function timeColumn({ columns }) {
  return columns?.find(({ name, type }) => type === "date" || TIME.test(name))?.name;
}

export function dynamicsForm({ dataset, form, changed, signal }) {
  if (!dataset.columns) {
    const spec = () => ({ task: "dynamics", data: { dataset: dataset.name } });
    return { element: notice("plain", "ODEs are fitted to a table: upload one."), spec };
  }
  const names = dataset.columns.map(({ name }) => name);
  const numbers = () =>
    measurable(dataset).filter((name) => ![form.time, form.series].includes(name));
  const [modelPlace, rows] = [element("div.stack"), element("div.stack")];
  let [guesses, measured] = [{}, {}];

  function chooseModel(model) {
    const { equations = "", observed = [], initial, isDosed } = STARTING_MODELS[model];
    const free = numbers();
    const named = (name) => free.find((it) => it.toLowerCase() === name.toLowerCase());
    // Where the table leaves a doubt, such as which is the prey, the user has to say.
    const only = observed.length === 1 ? (named("DV") ?? (free.length === 1 && free[0])) : false;
    Object.assign(form, {
      model,
      equations,
      initial: { ...initial },
      sizes: {},
      factors: {},
      dose: "",
    });
    form.roles = Object.fromEntries(free.map((name) => [name, "observed"]));
    form.columns = Object.fromEntries(observed.map((name) => [name, named(name) ?? (only || "")]));
    form.varying = isDosed && form.series ? { excess: true, CL: true, V: true } : {};
  }

  /** A listener that stores its value under that key. */
  const setting = (part, key) => (value) => {
    part[key] = value;
    drawRows();
    changed();
  };

  function restart(model) {
    changed({ afresh: true });
    chooseModel(model);
    drawModel();
    changed();
  }

  function drawModel() {
    const { equations, isDosed } = STARTING_MODELS[form.model];
    const oninput = ({ target }) => setting(form, "equations")(target.value);
    const text = element(
      "textarea",
      { rows: 4, spellcheck: "false", autocapitalize: "off", oninput },
      form.equations,
    );
    const dose = textInput(form.dose, setting(form, "dose"), { placeholder: "The table's doses" });
    rows.replaceChildren();
    modelPlace.replaceChildren(
      equations ? field("Equations", text, EQUATIONS_HINT) : "",
      isDosed ? field("Dose at the start", dose) : "",
      rows,
    );
    drawRows();
  }

  function drawRows() {
    if (!STARTING_MODELS[form.model].equations) {
      const role = (name) =>
        field(name, chooser(ROLES, form.roles[name] ?? "", setting(form.roles, name)));
      return show(
        rows,
        element("div.pair", { "data-key": String(numbers()) }, numbers().map(role)),
      );
    }
    try {
      const { equations, parameters } = partsOf(form, dataset);
      show(rows, statesTable(equations), parameters.length > 0 && priorsTable(parameters));
    } catch {
      // The equations are halfway typed. The check of the spec says what they lack.
    }
  }

  function statesTable(equations) {
    const options = [["", "Not measured"], ...names];
    const column = ({ name }) =>
      chooser(options, form.columns[name], setting(form.columns, name), {
        "aria-label": `Column of ${name}`,
      });
    const initial = ({ name, isState }) =>
      isState &&
      !form.columns[name] &&
      textInput(form.initial[name], setting(form.initial, name), {
        "aria-label": `Initial ${name}`,
      });
    const columns = [
      { title: "Name", cell: ({ name }) => element("code", name) },
      { title: "Measured in", cell: column },
      { title: "Starts at", cell: initial },
    ];
    return table("States", columns, equations, ({ name }) => name);
  }

  function priorsTable(parameters) {
    const input = (part, label, usual) => (name) =>
      textInput(part[name], setting(part, name), {
        "aria-label": `${label} of ${name}`,
        placeholder: usual(name),
      });
    const varies = (name) =>
      checkbox(form.varying[name], setting(form.varying, name), { "aria-label": `${name} varies` });
    const columns = [
      { title: "Parameter", cell: (name) => element("code", name) },
      { title: "Is about", cell: input(form.sizes, "Size", (name) => guesses[name] ?? 1) },
      { title: "Within a factor of", cell: input(form.factors, "Factor", () => USUAL_FACTOR) },
      form.series && { title: "Varies by series", cell: varies },
    ];
    return table("Priors", columns.filter(Boolean), parameters, (name) => name);
  }

  /** Resolves to the starting model's guesses, or to none while the data cannot be read so. */
  async function guess() {
    if (!STARTING_MODELS[form.model].guesses) return {};
    const spec = dynamicsSpec(form, dataset, {});
    const key = JSON.stringify(spec.data);
    if (measured.key !== key || !measured.series) {
      const asked = post("observations", JSON.stringify(spec), { signal });
      measured = { key, series: await asked.catch(() => null) };
    }
    const { series } = measured;
    if (!series) return {};
    const ofEach = (statistic) =>
      Object.fromEntries(
        Object.entries(series.observed).map(([name, it]) => [
          name,
          statistic(it.observed_values.filter((_, row) => !it.held_out[row])),
        ]),
      );
    const sizes = {
      span: series.span,
      dose: series.largest_dose,
      peak: ofEach((values) => Math.max(...values)),
      mean: ofEach(mean),
    };
    const found = Object.entries(STARTING_MODELS[form.model].guesses(sizes));
    const firsts = Object.entries(ofEach((values) => Math.min(...values) > 0 && values[0]));
    return Object.fromEntries(
      [...found, ...firsts.map(([name, size]) => [`${name}.initial`, size])]
        .filter(([, size]) => size > 0 && size < Infinity)
        .map(([name, size]) => [name, Number(size.toPrecision(2))]),
    );
  }

  async function spec() {
    guesses = await guess();
    drawRows();
    return dynamicsSpec(form, dataset, guesses);
  }

  const choosingColumn = (key) => (name) => {
    delete form.roles[name];
    setting(form, key)(name);
  };

  if (!form.model) {
    form.time = timeColumn(dataset) ?? names[0];
    form.series = names.find((name) => SERIES.test(name)) ?? "";
    chooseModel(names.some((name) => /^amt$/i.test(name)) ? "dosing" : "neural");
  }
  drawModel();
  const models = Object.entries(STARTING_MODELS).map(([key, { title }]) => [key, title]);
  const holding = [
    ["", "Nothing"],
    ["end", "The last fifth"],
  ];
  const pair = (...fields) => element("div.pair", fields);
  const whole = element(
    "div.stack",
    pair(
      field("Time", chooser(names, form.time, choosingColumn("time"))),
      field(
        "Series",
        chooser([["", "There is one"], ...names], form.series, choosingColumn("series")),
      ),
      field("Model", chooser(models, form.model, restart)),
    ),
    modelPlace,
    pair(
      field("Hold out", chooser(holding, form.holdsOut, setting(form, "holdsOut"))),
      lengthField(form, changed),
    ),
  );
  return { element: whole, spec };
}

function measurable({ columns, splits }) {
  const rows = Object.values(splits).reduce((sum, size) => sum + size, 0);
  return columns
    .filter(({ name, type, missing }) => type === "number" && missing < rows && !DOSING.test(name))
    .map(({ name }) => name)
    .filter((name) => name !== ROW_NAMES || columns[1]?.name === "column_2");
}
