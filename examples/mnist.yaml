# The reference model written out in full, with a constant step size:
#   bnode run examples/mnist.yaml
name: mnist-by-hand
data: {dataset: mnist, batch_size: 128, validation: 0.1}
model:
  layers:
    - {type: conv, channels: 16, kernel: 3, padding: 1, activation: relu}
    - {type: max_pool, size: 2}
    - {type: conv, channels: 32, kernel: 3, padding: 1, activation: relu}
    - {type: max_pool, size: 2}
    - {type: conv, channels: 32, kernel: 3, padding: 1, activation: relu}
    - {type: max_pool, size: 2}
    - {type: flatten}
    - &ode
      type: ode
      time_span: [0, 1]
      solver: {method: tsit5, rtol: 1.0e-3, atol: 1.0e-3}
      field:
        - {type: dense, units: 64, activation: relu}
        - {type: dense, units: 64, activation: relu}
        - {type: dense, units: 288, activation: relu}
    - *ode  # a second block, with weights of its own
    - {type: dense, units: 10}
prior: {type: normal, scale: 1.0}
sampler: {type: sgld, step_size: 0.1, temperature: 1.0}
run: {epochs: 5, seed: 1, device: auto}
