// The overview: what the devices hold, what waits for them, and every job.

import { readActivity } from "../../core/activity.js";
import { get } from "../../core/api.js";
import { element, show } from "../../core/dom.js";
import { poll } from "../../core/polling.js";
import { deviceCards } from "./devices.js";
import { jobList } from "./job_list.js";
import { QUEUE_LIMIT, queueCard } from "./queue.js";

export function overviewPage({ query, signal }) {
  document.title = "Jobs · bnode";
  const [problem, machine] = [element("div"), element("div.tiles")];
  const list = jobList(query, () => refreshNow());

  const refreshNow = poll(signal, problem, async () => {
    const [devices, running, queued, page] = await Promise.all([
      get("devices", {}, signal),
      get("jobs", { state: "running", limit: 1000 }, signal),
      get("jobs", { state: "queued", limit: QUEUE_LIMIT }, signal),
      get("jobs", list.query(), signal),
    ]);
    const read = async (job) => [job.id, await readActivity(job, signal)];
    const activities = new Map(await Promise.all(running.items.map(read)));
    show(machine, deviceCards(devices.items, running.items, activities), queueCard(queued));
    list.show(page, activities);
  });

  return [element("h1.unseen", "Overview"), problem, machine, list.element];
}
