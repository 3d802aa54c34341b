// The form for a classifier or a regression. The server chooses the network from the data.

import { element } from "../../core/dom.js";
import { field } from "../../parts/blocks.js";
import { chooser } from "../../parts/inputs.js";
import { lengthField, runOf } from "./length.js";

export const networkForm =
  (type) =>
  ({ dataset, form, changed }) => {
    const names = dataset.columns?.map(({ name }) => name);
    form.target ??= names && (dataset.target ?? names.at(-1));
    const choose = (target) => {
      form.target = target;
      changed();
    };
    const target = names && field("Column to predict", chooser(names, form.target, choose));
    const spec = () => ({
      name: dataset.name,
      data: { dataset: dataset.name, target: form.target ?? undefined },
      likelihood: { type },
      run: runOf(form),
    });
    return { element: element("div.pair", target, lengthField(form, changed)), spec };
  };
