// The worker's log. It follows the end, unless the reader has scrolled away from there.

import { isActive } from "../../core/activity.js";
import { getText, linkTo } from "../../core/api.js";
import { element, show } from "../../core/dom.js";
import { onChange } from "../../core/polling.js";
import { empty } from "../../parts/states.js";

const MOST_CHARACTERS = 200_000;

export function logView({ path, signal }) {
  const view = element("section.card");

  const load = onChange(async () => {
    const text = await getText(`${path}/logs`, {}, signal);
    const before = view.querySelector("pre");
    const atEnd = !before || before.scrollHeight - before.scrollTop - before.clientHeight < 8;
    const whole = element("a", { href: linkTo(`${path}/logs`), target: "_blank" }, "Open all of it");
    const title =
      text.length > MOST_CHARACTERS ? "The end of the worker's log" : "The worker's log";
    const lines = element("pre.log", { tabindex: 0 }, text.slice(-MOST_CHARACTERS));
    if (text) show(view, element("header", element("h2", title), whole), lines);
    else show(view, empty("The log is empty", "It begins when a worker takes the job."));
    const log = view.querySelector("pre");
    if (log && atEnd) requestAnimationFrame(() => (log.scrollTop = log.scrollHeight));
  });

  return { element: view, update: (job) => load(isActive(job) ? Date.now() : job.finished_at) };
}
