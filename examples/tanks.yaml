# Two water tanks, one above the other (Schoukens, Mattsson, Wigren and Noël). A pump fills the
# upper, and only the level of the lower is measured. This is the default neural ODE.
name: tanks
task: dynamics
data:
  dataset: tanks
  time_step: Ts
  records:
    estimation: {pump: uEst, level: yEst}
    test: {pump: uVal, level: yVal}
  inputs: [pump]
  validation: {series: [test]}
  initial_window: 50
model:
  hidden_states: 1
