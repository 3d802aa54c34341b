// A job's posterior: the sections of its task, one below the other.

import { get } from "../../core/api.js";
import { element } from "../../core/dom.js";
import { onChange } from "../../core/polling.js";
import { sectionsFor } from "./sections.js";

export function posteriorView({ path, signal }) {
  const view = element("div.stack.sections");
  let sections;

  const updateAll = onChange(async ([job, report]) => {
    sections ??= sectionsFor(job).map((section) => section({ path, signal }));
    if (!view.hasChildNodes()) view.append(...sections.map((section) => section.element));
    await Promise.all(sections.map((section) => section.update(job, report)));
  });

  const update = async (job) => updateAll([job, await get(`${path}/report`, {}, signal)]);
  return { element: view, update };
}
