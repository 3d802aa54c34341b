// One job: its state and actions, above one of its views.

import { readActivity } from "../../core/activity.js";
import { get, jobPath } from "../../core/api.js";
import { element, show } from "../../core/dom.js";
import { poll } from "../../core/polling.js";
import { jobAddress } from "../../parts/job_labels.js";
import { empty, loading } from "../../parts/states.js";
import { liveView } from "../live/view.js";
import { posteriorView } from "../posterior/view.js";
import { heading, messages } from "./heading.js";
import { logView } from "./log.js";
import { specView } from "./spec.js";

// A view takes `{path, query, signal, refresh}`, and returns its `element` and `update(job)`.
const VIEWS = [
  { tab: "", title: "Live", view: liveView },
  { tab: "posterior", title: "Posterior", view: posteriorView },
  { tab: "log", title: "Log", view: logView },
  { tab: "spec", title: "Spec", view: specView },
];

// The job last shown, so that its heading stays in place from one of its views to the next.
let latest = {};

export function jobPage({ parts: [id, tab = ""], query, signal }) {
  const chosen = VIEWS.find((each) => each.tab === tab);
  const back = element("a", { href: "#/" }, "Go to the jobs");
  if (!id || !chosen) return [empty("There is no such page", back)];

  const path = jobPath(id);
  const refresh = () => refreshNow();
  const view = chosen.view({ path, query, signal, refresh });
  const [problem, top] = [element("div"), element("div.stack")];
  const body = element("div", loading());

  function showTop({ job, activity }) {
    document.title = `${job.name} · bnode`;
    show(top, heading(job, activity, refresh), messages(job), tabs(job, chosen));
  }

  const refreshNow = poll(signal, problem, async () => {
    const job = await get(path, {}, signal).catch((error) => {
      if (error.status === 404) {
        show(top);
        body.replaceChildren(empty("It may have been deleted", back));
      }
      throw error;
    });
    showTop((latest = { job, activity: await readActivity(job, signal) }));
    await view.update(job);
    if (!view.element.isConnected) body.replaceChildren(view.element);
  });

  if (latest.job?.id === id) showTop(latest);
  return [problem, top, body];
}

function tabs(job, chosen) {
  const link = (each) => {
    const current = each === chosen && "page";
    return element("a", { href: jobAddress(job, each.tab), "aria-current": current }, each.title);
  };
  return element("nav.tabs", { "aria-label": "Views of the job" }, VIEWS.map(link));
}
