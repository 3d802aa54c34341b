// The jobs that have not started, and what each waits for.

import { element } from "../../core/dom.js";
import { count } from "../../core/format.js";
import { jobLink } from "../../parts/job_labels.js";

export const QUEUE_LIMIT = 100;

export function queueCard({ items, next_cursor: more }) {
  const entry = (job) =>
    element("li", { "data-key": job.id }, jobLink(job), element("small", waitOf(job)));
  return element(
    "section.card.stack.queue",
    element(
      "header",
      element("h2", "Queue"),
      element("small", more ? `The newest ${QUEUE_LIMIT}` : "Oldest first"),
    ),
    element("p.headline", count(items.length), more && "+", element("small", " waiting")),
    items.length
      ? element("ul", { tabindex: 0, "aria-label": "Queue" }, items.toReversed().map(entry))
      : element("small", "A job that has to wait is listed here, with the reason."),
  );
}

export function waitOf(job) {
  return `Waits for ${job.waiting_for ?? "the scheduler"}`;
}
