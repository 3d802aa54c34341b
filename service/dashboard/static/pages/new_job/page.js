// A new job: choose where to start, edit the spec, and see what it would need.

import { get, jobPath } from "../../core/api.js";
import { element } from "../../core/dom.js";
import { poll } from "../../core/polling.js";
import { loading } from "../../parts/states.js";
import { cloneSpec } from "./clone.js";
import { specEditor } from "./editor.js";
import { startingPoint } from "./starting_point.js";

export function newJobPage({ query, signal }) {
  document.title = "New job · bnode";
  const [problem, body] = [element("div"), element("div.columns", loading())];
  const loaded = new AbortController();
  signal.addEventListener("abort", () => loaded.abort());

  poll(loaded.signal, problem, async () => {
    const original = query.get("clone") && get(jobPath(query.get("clone")), {}, signal);
    const [presets, datasets, cloned] = await Promise.all([
      get("presets", {}, signal),
      get("datasets", {}, signal),
      original && original.then(async (job) => ({ ...job, spec: await cloneSpec(job, signal) })),
    ]).finally(() => body.replaceChildren());
    const editor = specEditor(signal);
    const start = startingPoint({
      presets: presets.items,
      datasets: datasets.items,
      cloned,
      query,
      editor,
    });
    body.replaceChildren(element("div.stack", start, editor.input), editor.outcome);
    loaded.abort();
  });

  return [element("h1", "New job"), problem, body];
}
