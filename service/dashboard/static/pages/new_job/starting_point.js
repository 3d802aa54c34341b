// The choices that write a spec into the editor: a data set, what to do with it, and a form.
//
// The choices are one object, `{dataset, task, preset, form}`. A form is a function of
// `{dataset, form, changed, signal}` that returns its `element` and `spec()`. It keeps its answers
// in `form`, and calls `changed` after each.

import { rememberInAddress } from "../../core/address.js";
import { element, show } from "../../core/dom.js";
import { card, field } from "../../parts/blocks.js";
import { chooser } from "../../parts/inputs.js";
import { cloneNotices } from "./clone.js";
import { datasetPicker } from "./datasets.js";
import { dynamicsForm, timeColumn } from "./dynamics_form.js";
import { networkForm } from "./network_form.js";

const TASKS = { classify: "Classify", regress: "Regress", dynamics: "Fit dynamics" };
const FORMS = {
  classify: networkForm("categorical"),
  regress: networkForm("gaussian"),
  dynamics: dynamicsForm,
};

export function startingPoint({ presets, datasets, cloned, query, editor, drafts, signal }) {
  const specs = new Map(presets.map(({ name, spec }) => [name, spec]));
  const picker = datasetPicker(datasets, { onChoose: changeData, onUpload });
  const [questions, remarks] = [element("div.stack"), element("div.stack")];
  const draft = drafts.current;
  let choices = draft?.choices ?? firstChoices();
  let [isTyped, specOf] = [typeof draft?.text === "string", null];

  function firstChoices() {
    if (cloned) return { task: "copy", dataset: cloned.data?.dataset, spec: cloned };
    const [preset, task] = [query.get("preset"), query.get("task")];
    const chosen = picker.find(query.get("dataset"));
    if (chosen && !specs.has(preset)) return forDataset(chosen, Object.hasOwn(TASKS, task) && task);
    return forPreset(specs.has(preset) ? preset : presets[0].name, chosen?.name);
  }

  function forDataset(dataset, task) {
    const likely = timeColumn(dataset) ? "dynamics" : dataset.classes ? "classify" : "regress";
    return { task: task || likely, dataset: dataset.name, form: {} };
  }

  function forPreset(preset, dataset) {
    return { task: "preset", preset, dataset: dataset ?? specs.get(preset).data.dataset };
  }

  function presetSpec() {
    const [{ preset, dataset }, spec] = [choices, specs.get(choices.preset)];
    // By its name alone, it leaves out the initial values and hold-out of its own data.
    const isNamed = spec.task === "dynamics" && dataset !== spec.data.dataset;
    return withData(isNamed ? { preset } : spec, dataset);
  }

  function draw() {
    const { task, preset, form } = choices;
    const dataset = picker.find(choices.dataset);
    const upload = dataset && !dataset.built_in ? dataset.name : undefined;
    const tasks = {
      ...(task === "copy" && { copy: "Copy a job" }),
      ...TASKS,
      preset: "Start from a preset",
    };
    const changeTask = (chosen) =>
      restart(
        chosen === "preset"
          ? forPreset(presets[0].name, upload)
          : forDataset(dataset ?? datasets[0], chosen),
      );
    const changePreset = (chosen) => restart(forPreset(chosen, upload));
    const filled = dataset && FORMS[task]?.({ dataset, form, changed: formChanged, signal });
    const copySpec = () => withData(choices.spec ?? {}, choices.dataset);
    specOf = filled?.spec ?? (task === "preset" ? presetSpec : copySpec);
    taskPlace.replaceChildren(
      field("What to do with it", chooser(Object.entries(tasks), task, changeTask)),
    );
    questions.replaceChildren(
      filled?.element ?? "",
      task === "preset" ? field("Preset", chooser([...specs.keys()], preset, changePreset)) : "",
    );
  }

  function restart(latest) {
    const focused = [...section.querySelectorAll("select")].indexOf(document.activeElement);
    drafts.setAside();
    [choices, isTyped] = [latest, false];
    const { task, preset, dataset } = choices;
    rememberInAddress({ task: task in TASKS ? task : null, preset, dataset, clone: null });
    begin();
    section.querySelectorAll("select")[focused]?.focus();
  }

  function begin() {
    picker.show(choices.dataset);
    draw();
    if (isTyped) editor.setText(draft.text);
    else editor.write(specOf());
  }

  /** With `afresh`, the form is about to forget its answers. */
  function formChanged({ afresh } = {}) {
    if (isTyped || afresh) drafts.setAside();
    isTyped = false;
    if (afresh) return;
    drafts.save(choices, null);
    editor.write(specOf());
  }

  /** A spec that was typed or copied is kept, with the other data. */
  async function changeData(dataset) {
    const spec = (isTyped || choices.task === "copy") && (await editor.read()).document;
    if (spec) restart({ task: "copy", dataset, spec });
    else if (choices.task === "preset") restart(forPreset(choices.preset, dataset));
    else restart(forDataset(picker.find(dataset)));
    if (spec) drafts.save(choices, null);
  }

  function onUpload(dataset) {
    if (choices.task === "copy") changeData(dataset.name);
    else restart(forDataset(dataset));
  }

  function keepTyped() {
    isTyped = true;
    drafts.save(choices, editor.text());
  }

  /** Keeps what stands beside the editor true of the spec in it. */
  function follow(spec) {
    if (!spec) return;
    picker.show(spec.data?.dataset ?? specs.get(spec.preset)?.data.dataset);
    show(remarks, choices.task === "copy" && cloneNotices(spec));
  }

  const taskPlace = element("div");
  const first = element("div.pair", picker.field, taskPlace);
  const section = card(
    "Start from",
    element("div.stack", first, picker.details, questions, remarks),
  );
  begin();
  return { element: section, follow, keepTyped };
}

function withData(spec, dataset) {
  return { ...spec, data: { ...spec.data, dataset } };
}
