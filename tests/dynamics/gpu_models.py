"""Small models that between them use all that a GPU's density has."""

import numpy as np

from bnode.models.dynamics.model import DynamicsModel
from tests.dynamics.jobs import csv, lognormal, normal, prepare

RANDOM = np.random.default_rng(0)
TIMES = np.arange(14) / 4
X, Y = 2 + np.sin(TIMES) + 0.1 * RANDOM.normal(size=14), 1 + np.exp(-TIMES)
ONE_SERIES = csv(time=TIMES, x=X, y=[value if row % 3 else "" for row, value in enumerate(Y)])
DRIVEN = csv(
    run=np.repeat([1, 2, 3], [14, 9, 1]),
    time=np.r_[TIMES, 1 + TIMES[:9] * 2, 0],
    x=np.r_[X, X[:9] / 2, 1],
    u=RANDOM.normal(size=24),
    w=np.arange(24) // 5 % 2,
)
MCLMC = {"sampler": {"type": "mclmc"}, "run": {"device": "cuda"}}
SMOOTH = {"u": {"column": "u", "interpolation": "cubic"}}
INPUTS = {"u": "u", "w": {"column": "w", "interpolation": "previous"}}
# A trough and a peak about a second dose, infusions that overlap or outlast the record, repeats, a
# dose at the last time, and a subject who is seen only before any dose.
DOSED = b"""ID,TIME,AMT,RATE,CMT,II,ADDL,DV,CENS,WT,HEAT
1,0,10,0,1,0,0,.,0,60,0
1,0.5,0,0,2,0,0,1.2,0,60,1
1,2,0,0,2,0,0,2.0,0,60,2
1,2,5,0,2,0,0,.,0,60,2
1,2,0,0,2,0,0,4.1,0,60,2
1,7,0,0,2,0,0,0.9,1,60,0
2,0,0,0,2,0,0,0.3,1,85,1
2,0,8,2,2,3,2,.,0,85,1
2,1,3,0,1,0,0,.,0,85,3
2,4,0,0,2,0,0,3.0,-1,85,0
2,8,0,0,2,0,0,2.2,0,85,1
2,8,4,0,2,0,0,.,0,85,1
2,8,0,0,2,0,0,4.4,0,85,1
3,0,0,0,2,0,0,0.1,0,70,0
3,1,9,0,1,0,0,.,0,70,0
"""
VARIES = {"varies": {"type": "lognormal", "scale": normal(0, 0.3)}}
NOISES = {
    "a": {"type": "student_t"},
    "b": {"type": "poisson"},
    "c": {"type": "negative_binomial"},
    "d": {"type": "proportional"},
    "e": {"type": "lognormal"},
    "f": {"type": "normal", "scale": 0.02},
}
COUNTED = csv(
    time=TIMES,
    **{name: RANDOM.poisson(3, 14) + (name > "c") for name in NOISES},
    side=np.arange(14) % 3 - 1,
)

MODELS = {
    "population": (
        DOSED,
        {
            "sampler": {"type": "nuts"},
            "data": {"observe": {"conc": "DV"}, "inputs": ["WT", "HEAT"]},
            "model": {
                "states": {
                    "depot": {"rate": "-ka * depot", "initial": "left"},
                    "central": {"rate": "ka * depot - CL * (WT / 70)^0.75 * conc + HEAT / 9"},
                },
                "quantities": {"conc": {"value": "central / V", "noise": {"type": "combined"}}},
                "parameters": {
                    "ka": lognormal(0, 0.3),
                    "CL": lognormal(-0.5, 0.3, **VARIES),
                    "V": lognormal(1, 0.3, **VARIES),
                    "left": normal(0.5, 0.1, varies={"type": "logitnormal", "scale": 0.4}),
                },
            },
        },
    ),
    "noises": (
        COUNTED,
        {
            "data": {"censored": dict.fromkeys("def", "side")},
            "model": {
                "states": {"x": {"rate": "-k * x", "initial": lognormal(1, 0.2)}},
                "quantities": {name: {"value": "x", "noise": it} for name, it in NOISES.items()},
                "parameters": {"k": lognormal(-2, 0.3)},
            },
        },
    ),
    "default": (ONE_SERIES, {}),
    "deep": (
        DRIVEN,
        {
            "data": {"series": "run", "inputs": INPUTS | SMOOTH},
            "model": {
                "hidden_states": 2,
                "networks": {"field": {"hidden": [35, 1, 9], "activation": "silu"}},
            },
        },
    ),
    "functions": (
        ONE_SERIES,
        {
            "model": {
                "states": {
                    "x": {
                        "rate": "a * sin(y) - abs(x)^b / (1 + exp(y)) + min(x, c) * sigmoid(y)",
                        "noise": {"type": "lognormal", "correlated": True},
                    },
                    "y": {
                        "rate": "cos(x) / 4 - sqrt(softplus(y)) / d + log(max(x, 1)) / 9 - t / 20",
                        "initial": "d / 2",
                        "noise": {"scale": 0.3},
                    },
                },
                "parameters": {
                    "a": {"type": "student_t", "degrees_of_freedom": 4, "scale": 0.3},
                    "b": {"type": "uniform", "lower": 0.5, "upper": 1.5},
                    "c": normal(1, 0.3, upper=3),
                    "d": {"type": "gamma", "shape": 40, "rate": 10},
                },
            }
        },
    ),
    "resting": (
        DRIVEN,
        {
            "data": {"series": "run", "inputs": INPUTS, "observe": {"shown": "x"}},
            "model": {
                "states": {
                    "x": {"rate": "k * u - f(x) + f(w) / 2 + still", "initial": normal()},
                    "still": {"rate": "-40 * k * (still - 1)", "initial": 1},
                },
                "quantities": {"shown": {"value": "x + u / 10 + k", "noise": {"correlated": True}}},
                "parameters": {"k": lognormal(0, 0.2)},
                "networks": {"f": {"hidden": [70], "activation": "softplus"}},
                "solver": {"method": "tsit5"},
            },
        },
    ),
}


def gpu_model(name):
    table, document = MODELS[name]
    resolved, measurements = prepare(table, MCLMC | document)
    return DynamicsModel(resolved.spec, measurements)
