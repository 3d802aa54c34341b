# A binary classifier for 80 × 80 colour images in an HDF5 file with tr_X, tr_Y, va_X and va_Y:
#   bnode upload images.h5 --name my-images
#   bnode run examples/hdf5_classifier.yaml
#   bnode run examples/hdf5_classifier.yaml --set sampler.type=sgld
name: hdf5-classifier
data: {dataset: my-images, batch_size: 32}
model:
  layers:
    - {type: conv, channels: 32, kernel: 3, activation: relu}
    - {type: conv, channels: 64, kernel: 3, activation: relu}
    - &pool {type: max_pool, size: 2, stride: 1}
    - {type: dropout, rate: 0.25}
    - {type: conv, channels: 64, kernel: 3, activation: relu}
    - *pool
    - {type: dropout, rate: 0.25}
    - {type: conv, channels: 128, kernel: 3, padding: 1, activation: relu}
    - *pool
    - {type: dropout, rate: 0.5}
    - {type: global_mean_pool}
    - {type: dense, units: 64, activation: relu}
    - {type: dropout, rate: 0.5}
    - {type: dense, units: 1, activation: sigmoid}  # folded into the Bernoulli likelihood
# For sgld; sgd ignores it. A few hundred images constrain few of the weights, so the rest drift out
# to the prior's scale, and at the default of 1 this network diverges.
prior: {type: normal, scale: 0.05}
sampler: {type: sgd, step_size: 0.1}
run: {epochs: 10, evaluate_every: 25}
