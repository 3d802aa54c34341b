// The choices that write a first spec into the editor: a preset, and a data set.

import { rememberInAddress } from "../../core/address.js";
import { element, show } from "../../core/dom.js";
import { counted, shape } from "../../core/format.js";
import { card, field } from "../../parts/blocks.js";
import { notice } from "../../parts/states.js";
import { cloneNotices } from "./clone.js";
import { smallJob } from "./small_job.js";
import { uploader } from "./upload.js";

const [CLONE, SMALL] = ["clone", "small"];

export function startingPoint({ presets, datasets, cloned, query, editor }) {
  const specs = new Map(presets.map(({ name, spec }) => [name, spec]));
  if (cloned) specs.set(CLONE, cloned.spec);
  const option = (value, label = value) => element("option", { value }, label);
  const preset = element(
    "select",
    { onchange: () => start() },
    cloned && option(CLONE, `A copy of ${cloned.name}`),
    presets.map(({ name }) => option(name)),
    option(SMALL, "A small network for the data set"),
  );
  const ownData = element("option", { value: "", hidden: true });
  const dataset = element(
    "select",
    { onchange: changeData },
    ownData,
    datasets.map(({ name }) => option(name)),
  );
  const about = element("div.stack");
  const find = (wanted) => datasets.find(({ id, name }) => wanted === name || wanted === id);

  function start(wanted) {
    const spec = specs.get(preset.value);
    const chosen = find(wanted ?? spec?.data?.dataset ?? dataset.value);
    // One that the server does not list, such as a simulation.
    ownData.textContent = chosen ? "" : (spec?.data?.dataset ?? "");
    dataset.value = chosen?.name ?? "";
    if (spec) editor.write(chosen ? withData(spec, chosen.name) : spec);
    else editor.write(smallJob(chosen ?? datasets[0]));
    describe();
  }

  function changeData() {
    const edited = editor.read();
    if (preset.value === SMALL || !edited) return start(dataset.value);
    editor.write(withData(edited, dataset.value));
    describe();
  }

  function describe() {
    explain();
    rememberInAddress({ preset: preset.value, dataset: dataset.value });
  }

  function explain() {
    const [spec, chosen] = [editor.read(), find(dataset.value)];
    if (!spec) return;
    const task = spec.task ?? specs.get(spec.preset)?.task;
    show(about, chosen && summary(chosen, task), preset.value === CLONE && cloneNotices(spec));
  }

  function adopt(uploaded) {
    if (!find(uploaded.id)) dataset.append(option(uploaded.name));
    datasets.push(uploaded);
    dataset.value = uploaded.name;
    // A preset's layers are unlikely to fit it. Equations have no such layers.
    if (editor.read()?.task !== "dynamics") preset.value = SMALL;
    changeData();
  }

  editor.onInput(explain);
  const asked = query.get("preset");
  if (specs.has(asked) || asked === SMALL) preset.value = asked;
  start(find(query.get("dataset"))?.name);
  const choices = element("div.pair", field("Preset", preset), field("Data set", dataset));
  return card("Start from", element("div.stack", choices, about, uploader(adopt)));
}

function withData(spec, dataset) {
  return { ...spec, data: { ...spec.data, dataset } };
}

function summary({ splits, input_shape: inputShape, classes, target, guesses, problem }, task) {
  const guessed = guesses.map((guess) => notice("plain", guess));
  // The rest is of examples with a target. A dynamics job gives the columns roles of its own.
  if (task === "dynamics") return guessed;
  const examples = Object.values(splits).reduce((sum, size) => sum + size, 0);
  const words = [
    counted(examples, "example"),
    inputShape && `inputs of ${shape(inputShape)}`,
    classes && `${classes.length} classes`,
    target && `target ${target}`,
  ];
  return [
    examples > 0 && element("small", words.filter(Boolean).join(" · ")),
    guessed,
    problem && notice("doubt", problem),
  ];
}
