# Lotka and Volterra's equations for the pelts that the Hudson's Bay Company bought, 1900 to 1920.
# The priors are those of posteriordb's hudson_lynx_hare-lotka_volterra.
#
#   bnode upload hudson-bay-lynx-hare.csv --name pelts
name: lynx-hare
task: dynamics
data: {dataset: pelts, time: Year, observe: {hare: Hare, lynx: Lynx}}
model:
  states:
    hare:
      rate: (alpha - beta * lynx) * hare
      initial: &initial {type: lognormal, loc: 2.302585, scale: 1}
      noise: &noise {type: lognormal, scale: {type: lognormal, loc: -1, scale: 1}}
    lynx:
      rate: (delta * hare - gamma) * lynx
      initial: *initial
      noise: *noise
  parameters:
    alpha: {type: normal, loc: 1, scale: 0.5, lower: 0}
    beta: {type: normal, loc: 0.05, scale: 0.05, lower: 0}
    gamma: {type: normal, loc: 1, scale: 0.5, lower: 0}
    delta: {type: normal, loc: 0.05, scale: 0.05, lower: 0}
sampler: {type: nuts, chains: 4}
run: {steps: 2000, burn_in: 1000, thin: 1}
