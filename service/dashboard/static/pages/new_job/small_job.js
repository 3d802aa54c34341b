/** A spec whose layers fit the data set, as something to edit. */
export function smallJob({ name, input_shape: inputShape, classes, target_size: targets }) {
  const dense = (units) => ({ type: "dense", units });
  const isImage = inputShape?.length === 3 && Math.min(...inputShape.slice(1)) >= 4;
  const halve = (channels) => [
    { type: "conv", channels, kernel: 3, padding: 1, activation: "relu" },
    { type: "max_pool", size: 2 },
  ];
  const layers = [
    ...(isImage ? [...halve(8), ...halve(16)] : []),
    ...(inputShape?.length > 1 ? [{ type: "flatten" }] : []),
    dense(32),
    { type: "ode", field: [{ ...dense(32), activation: "tanh" }, dense(32)] },
    dense(classes?.length ?? targets ?? 1),
  ];
  return {
    name,
    data: { dataset: name, ...(isImage && { batch_size: 32 }) },
    model: { layers },
    sampler: { type: "sghmc", chains: 2 },
    run: { steps: 2000, seed: 1 },
  };
}
