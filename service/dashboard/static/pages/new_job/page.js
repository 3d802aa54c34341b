// A new job: choose the data and what to do with it, see the spec, and what it would need.

import { get, jobPath } from "../../core/api.js";
import { element } from "../../core/dom.js";
import { poll } from "../../core/polling.js";
import { loadCodeEditor } from "../../parts/code_editor.js";
import { loading } from "../../parts/states.js";
import { cloneSpec } from "./clone.js";
import { Drafts } from "./drafts.js";
import { specEditor } from "./editor.js";
import { priorChart } from "./prior_chart.js";
import { startingPoint } from "./starting_point.js";

export function newJobPage({ query, signal }) {
  document.title = "New job · bnode";
  const [problem, body] = [element("div"), element("div.columns", loading())];
  const loaded = new AbortController();
  signal.addEventListener("abort", () => loaded.abort());

  poll(loaded.signal, problem, async () => {
    const drafts = new Drafts(query.get("draft"));
    const original =
      !drafts.current && query.get("clone") && get(jobPath(query.get("clone")), {}, signal);
    const [presets, datasets, cloned] = await Promise.all([
      get("presets", {}, signal),
      get("datasets", {}, signal),
      original && original.then((job) => cloneSpec(job, signal)),
      loadCodeEditor(),
    ]).finally(() => body.replaceChildren());
    const prior = priorChart(signal);
    const onChecked = (spec, validation) => {
      start.follow(spec);
      prior.update(validation?.spec);
    };
    const editor = specEditor({ onType: () => start.keepTyped(), onChecked, signal });
    const lists = { presets: presets.items, datasets: datasets.items };
    const start = startingPoint({ ...lists, cloned, query, editor, drafts, signal });
    body.replaceChildren(
      element("div.stack", start.element, editor.input, drafts.element),
      element("div.stack", editor.outcome, prior.element),
    );
    loaded.abort();
  });

  return [element("h1", "New job"), problem, body];
}
