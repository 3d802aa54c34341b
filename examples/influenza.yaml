# An SIR model of the influenza outbreak of 1978 in an English boarding school of 763 boys.
#
#   bnode upload influenza_england_1978_school.csv2 --name influenza
name: influenza
task: dynamics
data:
  dataset: influenza
  start: 1978-01-21
  observe: {I: in_bed}
model:
  states:
    S: {rate: -beta * S * I / N, initial: N - I}
    I:
      rate: beta * S * I / N - gamma * I
      initial: {type: lognormal, loc: 0, scale: 1}
      noise: {type: negative_binomial}
    R: {rate: gamma * I, initial: 0}
  parameters:
    N: 763
    beta: {type: normal, loc: 2, scale: 1, lower: 0}        # infections a day, by one boy at first
    gamma: {type: normal, loc: 0.4, scale: 0.5, lower: 0}   # recoveries a day
