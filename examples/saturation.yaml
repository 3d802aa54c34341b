# A network learns how the clearance of an injected drug depends on its concentration. The table is
# a dosing record with the columns ID, TIME, AMT and DV.
name: saturation
task: dynamics
data:
  dataset: injections
  observe: {conc: DV}
model:
  states:
    central: {rate: -exp(clearance(conc)) * conc}
  quantities:
    conc: central / V
  parameters:
    V: {type: lognormal, loc: 2, varies: {type: lognormal}}
  networks:
    clearance: {hidden: [6], output_scale: [1]}
