// The figures of a report, by the names that people know them by.

import { fixed, number, percent } from "../core/format.js";

export const SCORES = [
  { key: "accuracy", title: "Accuracy", format: percent(2), ticks: ".1%", higherIsBetter: true },
  { key: "rmse", title: "RMSE", format: number },
  { key: "nll", title: "NLL", format: fixed(3) },
  { key: "crps", title: "CRPS", format: number },
  { key: "brier", title: "Brier", format: fixed(3) },
  { key: "ece", title: "ECE", format: fixed(3) },
];

/** `[name, scores]` of each split that was scored, validation first. */
export function splitsOf(report) {
  return Object.entries(report.scores ?? {}).sort(([one], [other]) => other.localeCompare(one));
}
