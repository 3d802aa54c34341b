// The resolved spec, and the software and hardware that ran it.

import { get } from "../../core/api.js";
import { element, show } from "../../core/dom.js";
import { moment } from "../../core/format.js";
import { compactJson } from "../../core/json.js";
import { onChange } from "../../core/polling.js";
import { card, code, facts } from "../../parts/blocks.js";

export function specView({ path, signal }) {
  const view = element("div.columns");

  const load = onChange(async (_, job) => {
    const { environment } = await get(`${path}/report`, {}, signal);
    const known = Object.entries(environment ?? {}).filter(([, value]) => value !== null);
    const surroundings = environment
      ? facts(known.map(([name, value]) => [name, String(value)]))
      : element("p.muted", "It is known once the job has started.");
    show(
      view,
      card("Resolved spec", code(compactJson(job.spec))),
      element("div.stack", card("Run", runFacts(job)), card("Environment", surroundings)),
    );
  });

  const update = (job) => load([job.state, job.attempt, job.worker, job.step > 0, job.spec], job);
  return { element: view, update };
}

function runFacts(job) {
  return facts([
    ["Submitted", moment(job.submitted_at)],
    ["Started", moment(job.started_at)],
    ["Ended", moment(job.finished_at)],
    ["Attempts", job.attempt],
    job.worker && ["Worker", `${job.worker.host}, process ${job.worker.pid}`],
    job.engine_reason && ["Engine", job.engine_reason],
  ]);
}
