# Twelve people each swallowed one dose of theophylline. The table is nlmixr2data's theo_sd.
#   bnode upload theo_sd.csv --name theo_sd
name: theophylline
task: dynamics
data:
  dataset: theo_sd
  observe: {conc: DV}
model:
  states:
    depot: {rate: -ka * depot}
    central: {rate: ka * depot - CL * conc}
  quantities:
    conc: central / V
    half_life: log(2) * V / CL
  parameters:
    ka: {type: lognormal, loc: 0.5, varies: {type: lognormal}}
    CL: {type: lognormal, loc: 1, varies: {type: lognormal}}
    V: {type: lognormal, loc: 3.5, varies: {type: lognormal}}
