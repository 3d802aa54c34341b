# Robertson's three reactions, whose rates are nine orders of magnitude apart. The table has the
# columns time, a, b and c.
name: robertson
task: dynamics
data: {dataset: robertson, start: 0}
model:
  states:
    a: {rate: k3 * b * c - k1 * a, initial: 1, noise: {type: lognormal}}
    b: {rate: k1 * a - k3 * b * c - k2 * b^2, initial: 0, noise: {type: lognormal}}
    c: {rate: k2 * b^2, initial: 0, noise: {type: lognormal}}
  parameters:
    k1: {type: lognormal, loc: -2, scale: 2}
    k2: {type: lognormal, loc: 16, scale: 2}
    k3: {type: lognormal, loc: 10, scale: 2}
