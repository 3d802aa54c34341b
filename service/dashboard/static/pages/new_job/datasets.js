// The server's data sets: choosing one, what it holds, and replacing or deleting it.

import { formOf, post, request } from "../../core/api.js";
import { element, show } from "../../core/dom.js";
import { counted, shape } from "../../core/format.js";
import { ifAllowed } from "../../core/session.js";
import { field } from "../../parts/blocks.js";
import { confirmAction } from "../../parts/dialog.js";
import { notice, withCode } from "../../parts/states.js";
import { uploader } from "./upload.js";

/** It keeps the array `datasets` up to date. */
export function datasetPicker(datasets, { onChoose, onUpload }) {
  const select = element("select", { onchange: () => onChoose(select.value) });
  const about = element("div.stack");
  const find = (wanted) => datasets.find(({ id, name }) => wanted === name || wanted === id);

  function showChosen(wanted) {
    const chosen = find(wanted);
    // One that the server does not list, such as a simulation.
    const other = !chosen && element("option", { value: "", hidden: true }, String(wanted ?? ""));
    show(
      select,
      datasets.map(({ name }) => element("option", { value: name }, name)),
      other,
    );
    select.value = chosen?.name ?? "";
    const buttons = chosen?.built_in === false && [
      button("Replace", replacing, chosen),
      button("Delete", deleting, chosen),
    ];
    show(about, chosen && [element("div.row", summary(chosen), buttons), doubts(chosen)]);
  }

  function button(label, question, dataset) {
    const onclick = () => confirmAction(question(dataset));
    return element("button.quiet", { onclick, ...ifAllowed() }, label);
  }

  function adopt(uploaded) {
    if (!find(uploaded.id)) datasets.push(uploaded);
    onUpload(uploaded);
  }

  async function remove(dataset) {
    await request("DELETE", `v1/datasets/${dataset.id}`);
    if (datasets.includes(dataset)) datasets.splice(datasets.indexOf(dataset), 1);
  }

  function deleting(dataset) {
    return {
      title: `Delete ${dataset.name}?`,
      content: element("p", "Its jobs keep their draws and reports, but cannot be extended."),
      verb: "Delete data set",
      tone: "danger",
      act: () => remove(dataset).then(() => onChoose(datasets[0].name)),
    };
  }

  function replacing(dataset) {
    const input = element("input", { type: "file", multiple: true, required: true });
    const options = JSON.stringify(dataset.options);
    const upload = (name) => post("datasets", formOf(input.files, { name, options }));

    // The old one goes only once the server has shown that it can read the new.
    async function act() {
      const trial = await upload(`${dataset.name.slice(0, 150)} (${Date.now()})`);
      await remove(dataset).catch((error) => remove(trial).then(() => Promise.reject(error)));
      adopt(await upload(dataset.name));
      await remove(trial);
    }

    const warning = element(
      "p",
      "Jobs on the old files keep their results, but cannot be extended.",
    );
    const content = [warning, field("Its new files", input)];
    return {
      title: `Replace ${dataset.name}?`,
      content,
      verb: "Replace data set",
      tone: "danger",
      act,
    };
  }

  const details = element("div.stack", about, uploader(adopt));
  return { field: field("Data set", select), details, find, show: showChosen };
}

function summary({ splits, columns, input_shape: inputShape, classes }) {
  const size = Object.values(splits).reduce((sum, each) => sum + each, 0);
  const words = columns
    ? [counted(size, "row"), counted(columns.length, "column")]
    : [
        counted(size, "example"),
        inputShape && `inputs of ${shape(inputShape)}`,
        classes && `${classes.length} classes`,
      ];
  return size > 0 && element("small", words.filter(Boolean).join(" · "));
}

/** A table's problem is that of a job that names no columns, so the spec's own check tells more. */
function doubts({ guesses, problem, columns }) {
  const list = element(
    "ul",
    guesses.map((guess) => element("li", withCode(guess))),
  );
  const title = element("summary", `${counted(guesses.length, "note")} from its upload`);
  return [
    guesses.length > 0 &&
      element("details.notice.plain", { open: guesses.length < 3 }, title, list),
    problem && !columns && notice("doubt", problem),
  ];
}
