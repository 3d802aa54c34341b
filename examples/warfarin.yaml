# Warfarin's concentration, and its effect on clotting, in 32 people. The table is nlmixr2data's.
#   bnode upload warfarin.csv --name warfarin
name: warfarin
task: dynamics
data:
  dataset: warfarin
  observe: {conc: cp, effect: pca}
model:
  states:
    depot: {rate: -ktr * depot}
    gut: {rate: ktr * depot - ka * gut}
    central: {rate: ka * gut - CL * conc}
    effect:
      rate: kout * (E0 * (1 - Emax * conc / (EC50 + conc)) - effect)
      initial: E0
  quantities:
    conc: {value: central / V, noise: {type: combined}}
  parameters:
    ktr: {type: lognormal, varies: {type: lognormal}}
    ka: {type: lognormal, varies: {type: lognormal}}
    CL: {type: lognormal, loc: -2, varies: {type: lognormal}}
    V: {type: lognormal, loc: 2, varies: {type: lognormal}}
    Emax: {type: uniform, lower: 0, upper: 1, varies: {type: logitnormal}}
    EC50: {type: lognormal, varies: {type: lognormal}}
    kout: {type: lognormal, loc: -3, varies: {type: lognormal}}
    E0: {type: lognormal, loc: 4.6, varies: {type: lognormal}}
