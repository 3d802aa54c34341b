// Cancel, resume, clone and delete.

import { isActive } from "../../core/activity.js";
import { go, withQuery } from "../../core/address.js";
import { jobPath, post, request } from "../../core/api.js";
import { element } from "../../core/dom.js";
import { count, counted } from "../../core/format.js";
import { ifAllowed } from "../../core/session.js";
import { field } from "../../parts/blocks.js";
import { confirmAction } from "../../parts/dialog.js";

export function actions(job, refresh) {
  const button = (label, question) => {
    const onclick = () => confirmAction(question(job, refresh));
    return element("button", { onclick, "data-key": label, ...ifAllowed() }, label);
  };
  // A resumed job takes the very same steps.
  const wouldFailAgain = job.failure === "diverged" || job.failure === "solve";
  const resumeLabel = job.state === "succeeded" ? "Extend" : "Resume";
  return element(
    "div.row",
    isActive(job) ? button("Cancel", cancelling) : !wouldFailAgain && button(resumeLabel, resuming),
    element("a.button", { href: withQuery("#/new", { clone: job.id }) }, "Clone"),
    job.state !== "running" && button("Delete", deleting),
  );
}

function cancelling(job, refresh) {
  return {
    title: "Cancel this job?",
    content: element("p", "It stops at a checkpoint and keeps its draws. You can resume it later."),
    verb: "Cancel job",
    act: () => post(`${jobPath(job.id)}/cancel`).then(refresh),
  };
}

function resuming(job, refresh) {
  const extending = job.state === "succeeded";
  const number = (attributes) => element("input", { type: "number", ...attributes });
  const steps = number({
    value: job.total_steps * (extending ? 2 : 1),
    min: job.total_steps,
    required: true,
  });
  const limit = number({ min: 1 });

  function act() {
    const changes = {
      steps: steps.valueAsNumber === job.total_steps ? undefined : steps.valueAsNumber,
      memory_limit_bytes: limit.value ? limit.valueAsNumber * 1e6 : undefined,
    };
    return post(`${jobPath(job.id)}/resume`, JSON.stringify(changes)).then(refresh);
  }

  return {
    title: extending ? "Extend this job" : "Resume this job",
    content: [
      element("p", `It goes on from step ${count(job.checkpoint_step ?? 0)}.`),
      field("Steps in all", steps),
      field("Memory limit, in MB", limit, "Leave it empty to change nothing."),
    ],
    verb: extending ? "Extend job" : "Resume job",
    act,
  };
}

function deleting(job) {
  const draws = counted(job.draws * job.spec.sampler.chains, "draw");
  const loss = `Its ${draws}, its metrics and its log are removed for good.`;
  return {
    title: "Delete this job?",
    content: element("p", loss),
    verb: "Delete job",
    tone: "danger",
    act: () => request("DELETE", `v1/${jobPath(job.id)}`).then(() => go("#/")),
  };
}
