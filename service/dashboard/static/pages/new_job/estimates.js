// What the server says of a spec that it would accept.

import { element } from "../../core/dom.js";
import { bytes, count, shape } from "../../core/format.js";
import { facts, table } from "../../parts/blocks.js";
import { notice } from "../../parts/states.js";

const LAYER_COLUMNS = [
  { title: "Layer", cell: ({ place }) => element("code", place.replace("model.", "")) },
  { title: "Type", cell: ({ type }) => type },
  { title: "Output", cell: (layer) => shape(layer.output_shape), kind: "figure" },
  { title: "Parameters", cell: (layer) => count(layer.parameter_count), kind: "figure" },
];
const CHOICE_COLUMNS = [
  { title: "Left out", cell: ([key]) => element("code", key) },
  { title: "Chosen for you", cell: ([, words]) => words, kind: "sentence" },
];

export function estimates(validation) {
  const { spec, devices, splits, layers, choices, warnings } = validation;
  const sizes = Object.entries(splits).map(([split, size]) => `${count(size)} ${split}`);
  const chosen = Object.entries(choices);
  const figures = [
    ["Parameters", count(validation.parameter_count)],
    ["Steps", count(validation.total_steps)],
    ["Draws", count(validation.draws * spec.sampler.chains)],
    ["Disk", bytes(validation.disk_bytes)],
    validation.gpu_memory_bytes > 0 && [
      devices.includes("cpu") ? "Memory, on a GPU" : "GPU memory",
      bytes(validation.gpu_memory_bytes),
    ],
    ["Device", devices.join(" or ")],
    sizes.length > 0 && ["Examples", sizes.join(", ")],
  ];
  return [
    facts(figures, "figures"),
    warnings.map((warning) => notice("doubt", warning)),
    chosen.length > 0 && table("Chosen for you", CHOICE_COLUMNS, chosen),
    layers.length > 0 && table("Layers", LAYER_COLUMNS, layers),
  ];
}
