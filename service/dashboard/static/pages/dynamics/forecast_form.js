// What to forecast: the times, the series, and what is to differ from its record.

import { element } from "../../core/dom.js";
import { field } from "../../parts/blocks.js";
import { chooser, numberOrText, textInput } from "../../parts/inputs.js";
import { readTimes, usualRange } from "./times.js";

const DOSE = { amount: "Dose", time: "First given at", interval: "Then every", repeats: "Repeats" };
const SUBJECTS = [
  ["", "That series itself"],
  ["new", "A new one, treated like it"],
];
const TIMES_HINT = "Times and ranges, such as 0 to 24 by 0.5, 36, 48";
const INPUT_HINT = "A number, or a schedule such as 0 = 1, 12 = 2.5";

/**
 * `first` is the job's first series, or null. The answers are kept in `answers`, as flat texts.
 * `question()` throws an Error for what it cannot read.
 */
export function forecastForm({ data, model }, names, first, answers, changed) {
  const setting = (key) => (value) => {
    answers[key] = value;
    changed();
  };
  const text = (label, key, hint, placeholder) =>
    field(label, textInput(answers[key], setting(key), { placeholder }), hint);
  const texts = (keys, label, hint) =>
    keys.map((key) => text(`${label} ${key}`, `${label}.${key}`, hint, "As fitted"));
  const given = (keys, label, read) =>
    Object.fromEntries(
      keys
        .filter((key) => answers[`${label}.${key}`]?.trim())
        .map((key) => [key, read(answers[`${label}.${key}`])]),
    );
  const [inputs, states, parameters] = [data.inputs, model.states, model.parameters].map(
    Object.keys,
  );
  const varies = Object.values(model.parameters).some((prior) => prior.varies);
  answers.times ??= first ? usualRange(first, data.time_unit) : "";
  answers.series ??= names[0];

  function question() {
    const dose = given(Object.keys(DOSE), "dose", numberOrText);
    return {
      times: readTimes(answers.times, data.time_unit),
      series: answers.series,
      new: Boolean(answers.subject),
      inputs: given(inputs, "Input", readInput),
      initial: given(states, "Initial", numberOrText),
      parameters: given(parameters, "Parameter", numberOrText),
      doses: Object.keys(dose).length ? [dose] : undefined,
    };
  }

  const doses = Object.entries(DOSE).map(([key, label]) =>
    text(label, `dose.${key}`, null, key === "amount" ? "As recorded" : ""),
  );
  const isDosed = Number.isFinite(first?.largest_dose);
  const fields = [
    element(
      "div.pair",
      text("Times", "times", TIMES_HINT),
      names.length > 1 && field("From series", chooser(names, answers.series, setting("series"))),
      varies && field("Subject", chooser(SUBJECTS, answers.subject, setting("subject"))),
      texts(inputs, "Input", INPUT_HINT),
    ),
    isDosed && element("div.pair", doses),
    element(
      "details",
      {
        open: Object.entries(answers).some(
          ([key, value]) => value && /^(Initial|Parameter|dose)\./.test(key),
        ),
      },
      element("summary", "What if…"),
      element(
        "div.pair",
        texts(states, "Initial"),
        texts(parameters, "Parameter"),
        !isDosed && doses,
      ),
    ),
  ];
  return { fields, question };
}

function readInput(text) {
  if (!text.includes("=")) return numberOrText(text);
  const pairs = text.split(/[,;]/).map((pair) => pair.split("=").map(numberOrText));
  return { times: pairs.map(([time]) => time), values: pairs.map(([, value]) => value) };
}
