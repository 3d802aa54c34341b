// What the posterior page shows for each task.
//
// A section takes `{path, signal}`: the job's path in the API, and a signal that aborts when the
// page is left. It returns its `element`, and `update(job, report)`, which is called whenever either
// changes. A section with nothing to show leaves its element empty or hidden.

import { modelChecksSection } from "../dynamics/checks.js";
import { forecastSection } from "../dynamics/forecast.js";
import { parametersSection } from "../dynamics/parameters.js";
import { pathsSection } from "../dynamics/paths.js";
import { seriesScoresSection } from "../dynamics/scores.js";
import { termsSection } from "../dynamics/terms.js";
import { downloadsSection } from "./downloads.js";
import { mixingSection } from "./mixing.js";
import { predictionSection } from "./prediction.js";
import { scoresSection } from "./scores.js";
import { unsureSection } from "./unsure.js";
import { verdictSection } from "./verdict.js";

const BY_TASK = {
  network: [
    verdictSection,
    scoresSection,
    mixingSection,
    predictionSection,
    unsureSection,
    downloadsSection,
  ],
  dynamics: [
    verdictSection,
    pathsSection,
    forecastSection,
    termsSection,
    seriesScoresSection,
    modelChecksSection,
    parametersSection,
    mixingSection,
    downloadsSection,
  ],
};
const OF_ANY_TASK = [verdictSection, mixingSection, downloadsSection];

export function sectionsFor(job) {
  return BY_TASK[job.spec.task ?? "network"] ?? OF_ANY_TASK;
}
