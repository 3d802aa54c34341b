// Whether to trust the draws, why, and what to try next.

import { isActive } from "../../core/activity.js";
import { element, show } from "../../core/dom.js";
import { count, phrase } from "../../core/format.js";
import { verdictTone } from "../../parts/job_labels.js";
import { empty, withCode } from "../../parts/states.js";

export function verdictSection() {
  const section = element("div");
  const update = (job, report) => show(section, report.verdict ? verdict(report) : noVerdict(job));
  return { element: section, update };
}

function verdict({ verdict: { status, summary, findings }, final, scope }) {
  return element(
    `section.card.answer.verdict.${verdictTone(status)}`,
    element("header", element("h2", "Verdict"), !final && element("span.badge", "not final")),
    element("p.headline", phrase(status)),
    element("p", withCode(summary)),
    findings.length > 0 && element("ul.findings", findings.map(finding)),
    scope && element("small", scope.description),
  );
}

function finding({ status, message, advice }) {
  return element(
    `li.${verdictTone(status)}`,
    element("p", withCode(message)),
    element("p.muted", withCode(advice)),
  );
}

function noVerdict(job) {
  if (!isActive(job)) return empty("No verdict", "The job ended before its draws were judged.");
  const burnIn = job.spec.run.burn_in;
  const when = job.step < burnIn ? `, which come after step ${count(burnIn)}` : "";
  return empty("No verdict yet", `It follows the first draws${when}.`);
}
