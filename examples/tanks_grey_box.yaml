# The cascaded tanks of tanks.yaml, with equations in place of a network. Each tank drains by
# Torricelli's law and a linear correction. Each overflows at 10, and a part of what the upper one
# spills lands in the lower. The terms were chosen on the estimation record alone.
name: tanks-grey-box
task: dynamics
data:
  dataset: tanks
  time_step: Ts
  records:
    estimation: {pump: uEst, level: yEst}
    test: {pump: uVal, level: yVal}
  inputs:
    pump: {column: pump, interpolation: previous}  # It is held from one sample to the next.
  validation: {series: [test]}
  initial_window: 50
model:
  states:
    upper:
      rate: pumping * pump - flow - spill
      initial: {type: uniform, lower: 0, upper: 10}
    lower:
      rate: filling / draining * flow + caught * spill - outflow - max(lower + offset - 10, 0) / 2
      initial: {type: uniform, lower: 0, upper: 10}
  quantities:
    flow: draining * sqrt(upper) + a * upper
    outflow: emptying * sqrt(lower) + b * lower
    spill: max(upper - 10, 0) / 2
    level: min(lower + offset, 10)
  parameters:
    pumping: {type: lognormal, loc: -3}
    draining: {type: lognormal, loc: -3}
    filling: {type: lognormal, loc: -3}
    emptying: {type: lognormal, loc: -3}
    caught: {type: uniform, lower: 0, upper: 2}
    offset: {type: normal}
    a: {type: normal, scale: 0.01}
    b: {type: normal, scale: 0.01}
  solver: {rtol: 1.0e-5}
sampler: {type: mclmc, substeps: 32}
run: {steps: 400}
