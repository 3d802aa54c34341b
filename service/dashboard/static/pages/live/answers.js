// Will it run out of memory? Is the solver struggling? Can the posterior be trusted?

import { isActive, mean } from "../../core/activity.js";
import { element } from "../../core/dom.js";
import { bytes, number, phrase } from "../../core/format.js";
import { jobAddress, verdictTone } from "../../parts/job_labels.js";
import { SCORES } from "../../parts/scores.js";
import { cappedMetric, highest } from "./memory.js";

const NEAR_THE_CAP = 0.9;
// A field grows somewhat stiffer in any fit, and some steps are always rejected.
const CALLS_GROWTH = 3;
const REJECTIONS_PER_CALL = 0.05;

// The most telling first.
const SPLITS = ["test", "validation", "train"];
const SEE_THE_ERROR = "The error above says what to change.";
const UNKNOWN = { tone: "plain", word: "Not known", detail: "The job has taken no step." };

/** `series` has every metric of the first chain, over the whole run. */
export function answers(job, series, cap, report) {
  const verdictLink = element("a", { href: jobAddress(job, "posterior") }, "See why");
  return [
    tile("Memory", memoryAnswer(job, series, cap)),
    tile("Solver", solverAnswer(job, series)),
    tile("Posterior", posteriorAnswer(job, report), report.verdict && verdictLink),
  ];
}

function tile(title, { tone, word, detail }, link) {
  return element(
    `section.card.answer.${tone}`,
    element("header", element("h2", title), link),
    element("p.headline", word),
    element("small", detail),
  );
}

function memoryAnswer(job, series, cap) {
  if (job.failure === "memory") {
    return { tone: "bad", word: "Ran out", detail: SEE_THE_ERROR };
  }
  if (!job.step) return UNKNOWN;
  const metric = cappedMetric(series);
  const peak = highest(series, metric);
  const floors = (series.low ?? series.values)[metric];
  const growth = floors.at(-1) - floors[Math.floor(floors.length / 2)];
  const detail = [
    `It took up to ${bytes(peak)}`,
    cap.size ? ` of ${cap.name} ${bytes(cap.size)}. ` : ". ",
    growth > 0 ? `Up ${bytes(growth)} since halfway.` : "Flat since halfway.",
  ].join("");
  // The worker knows what growth its buffers explain, so whether it is a leak is for it to say.
  if (job.warnings.some((warning) => warning.startsWith("Memory seems to leak"))) {
    return { tone: "bad", word: "Leaking", detail };
  }
  if (peak > NEAR_THE_CAP * cap.size) return { tone: "doubt", word: "Near the cap", detail };
  return cap.size
    ? { tone: "good", word: "Fits", detail }
    : { tone: "plain", word: "No leak", detail };
}

function solverAnswer(job, { values: { nfe, rejected_steps: rejected } }) {
  if (job.failure === "solve") return { tone: "bad", word: "Gave up", detail: SEE_THE_ERROR };
  if (job.failure === "diverged") {
    return { tone: "bad", word: "Diverged", detail: SEE_THE_ERROR };
  }
  if (!job.step) return UNKNOWN;
  if (!nfe && job.engine) {
    return { tone: "plain", word: "Fixed steps", detail: "The report checks their accuracy." };
  }
  if (!nfe?.some(Boolean)) {
    return { tone: "plain", word: "Not used", detail: "The model has no ODE block." };
  }
  const tenth = Math.ceil(nfe.length / 10);
  const [early, late] = [mean(nfe.slice(0, tenth)), mean(nfe.slice(-tenth))];
  // A dynamics job records the mean of its solves' rejections, and any other job its batch's sum.
  const [each, summed] =
    job.spec.task === "dynamics" ? ["a solve", 1] : ["an example", job.spec.data?.batch_size];
  const rejections = mean(rejected?.slice(-tenth)) / summed;
  const detail =
    `${number(late)} calls ${each} lately, ${number(early)} at first. ` +
    (rejections ? `${number(rejections)} steps rejected ${each}.` : "No steps rejected lately.");
  const struggles = late > CALLS_GROWTH * early || rejections > REJECTIONS_PER_CALL * late;
  return { tone: struggles ? "doubt" : "good", word: struggles ? "Struggling" : "At ease", detail };
}

function posteriorAnswer(job, report) {
  if (!report.verdict) {
    const detail = isActive(job) ? "A verdict follows the first draws." : "The job has no verdict.";
    return { ...UNKNOWN, detail };
  }
  const split = SPLITS.find((name) => report.scores?.[name]);
  const scores = report.scores?.[split];
  const score = scores && SCORES.find(({ key }) => key in scores);
  const rhat = report.diagnostics?.mixing?.rhat?.worst_tenth;
  const sentences = [
    score && `${score.title} ${score.format(scores[score.key])} on the ${split} split.`,
    rhat && `R-hat ${number(rhat)} at the worst tenth.`,
    !report.final && "Not final.",
    report.final && report.state !== "succeeded" && "From before the job was extended.",
  ];
  const { status } = report.verdict;
  const detail = sentences.filter(Boolean).join(" ");
  return { tone: verdictTone(status), word: phrase(status), detail };
}
