// What every view of a job has above it.

import { isActive } from "../../core/activity.js";
import { withQuery } from "../../core/address.js";
import { element } from "../../core/dom.js";
import { count, counted, duration, moment, number } from "../../core/format.js";
import { facts } from "../../parts/blocks.js";
import { progressBar, stateBadge, stepsOf } from "../../parts/job_labels.js";
import { notice, withCode } from "../../parts/states.js";
import { waitOf } from "../overview/queue.js";
import { actions } from "./actions.js";

export function heading(job, { rate, secondsLeft }, refresh) {
  const { data, sampler, sweep } = job.spec;
  const title = element("div.row", element("h1", job.name), stateBadge(job));
  return element(
    "div.stack.job-heading",
    element("header", title, actions(job, refresh)),
    progressBar(job),
    facts(
      [
        ["Step", stepsOf(job)],
        rate && ["Speed", `${number(rate)} steps/s`],
        secondsLeft && ["Time left", duration(secondsLeft)],
        ["Draws", count(job.draws) + (sampler.chains > 1 ? ` × ${sampler.chains} chains` : "")],
        ["Sampler", sampler.type],
        data?.dataset && ["Data", data.dataset],
        sweep && [
          "Sweep",
          element("a", { href: withQuery("#/compare", { sweep: sweep.name }) }, sweep.name),
        ],
        job.device && ["Device", job.engine ? `${job.device}, ${job.engine} engine` : job.device],
        job.finished_at && ["Ended", moment(job.finished_at)],
        ["Id", element("code", job.id)],
      ],
      "figures",
    ),
  );
}

export function messages(job) {
  const { error, warnings } = job;
  return element(
    "div.stack",
    job.state === "queued" && notice("plain", waitOf(job)),
    job.crashes > 0 && isActive(job) && notice("doubt", lostWorker(job)),
    error && notice("bad", error, "The job failed"),
    warnings.length > 0 &&
      element(
        "details.notice.doubt",
        { open: true, "data-key": "warnings" },
        element("summary", counted(warnings.length, "warning")),
        element(
          "ul",
          warnings.map((warning) => element("li", withCode(warning))),
        ),
      ),
  );
}

function lostWorker({ checkpoint_step: step }) {
  const from = step ? `its checkpoint at step ${count(step)}` : "its start";
  return `The job lost its worker, and goes on from ${from}. It takes the same steps again.`;
}
