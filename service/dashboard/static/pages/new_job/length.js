// How long a job may take.

import { field } from "../../parts/blocks.js";
import { chooser } from "../../parts/inputs.js";

const LENGTHS = [
  ["", "The default"],
  ["60", "Up to a minute"],
  ["600", "Up to 10 minutes"],
  ["3600", "Up to an hour"],
  ["28800", "Up to 8 hours"],
];

export function lengthField(form, changed) {
  function choose(seconds) {
    form.seconds = seconds;
    changed();
  }
  return field("How long", chooser(LENGTHS, form.seconds, choose));
}

export function runOf({ seconds }) {
  return seconds ? { until: "converged", max_seconds: Number(seconds) } : undefined;
}
