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
INPUTS = {"u": "u", "w": {"column": "w", "interpolation": "previous"}}

MODELS = {
    "default": (ONE_SERIES, {}),
    "deep": (
        DRIVEN,
        {
            "data": {"series": "run", "inputs": INPUTS},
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
    resolved, measurements = prepare(table, document | MCLMC)
    return DynamicsModel(resolved.spec, measurements)
