// A job in a word, a link or a bar, the same on every page.

import { jobPath } from "../core/api.js";
import { element } from "../core/dom.js";
import { count } from "../core/format.js";
import { bar } from "./blocks.js";

const STATE_TONES = { running: "busy", succeeded: "good", failed: "bad" };
const VERDICT_TONES = { converged: "good", poor_fit: "bad", not_a_posterior: "bad" };

export function jobAddress(job, tab) {
  return `#/${jobPath(job.id)}${tab ? `/${tab}` : ""}`;
}

export function jobLink(job) {
  return element("a.name", { href: jobAddress(job), title: job.name }, job.name);
}

export function stateBadge(job) {
  return element(`span.badge.${STATE_TONES[job.state] ?? "plain"}`, phaseOf(job));
}

export function verdictTone(status) {
  return VERDICT_TONES[status] ?? "doubt";
}

export function progressBar(job) {
  const colour = `var(--${STATE_TONES[job.state] ?? "faint"})`;
  return bar([{ share: job.step / job.total_steps, colour }], {
    role: "progressbar",
    "aria-label": "Steps",
    "aria-valuenow": job.step,
    "aria-valuemax": job.total_steps,
  });
}

export function stepsOf(job) {
  return `${count(job.step)} / ${count(job.total_steps)}`;
}

function phaseOf(job) {
  if (job.state !== "running") return job.state;
  if (job.cancel_requested_at) return "stopping";
  if (job.step === job.total_steps) return "scoring";
  return job.step ? "running" : "starting";
}
