"""Two ODE models. Their data come from closed forms, and so owe nothing to bnode's solver."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.calibration.ranks import Run
from benchmarks.dynamics.fitting import fitted

# By the name of a parameter, the mean and the deviation of its logarithm.
Priors = dict[str, tuple[float, float]]


def absorption(seed: int) -> Run:
    """A dose that is absorbed and then eliminated. Swapping the two rates gives a second mode."""
    priors = {"ka": (0, 0.7), "ke": (-0.7, 0.7), "V": (1.65, 0.7), "C.noise": (-1.5, 0.3)}
    generator, times = np.random.default_rng(seed), np.array([0.25, 0.5, 1, 1.5, 2, 3, 4, 6])
    ka, ke, volume, noise = (truths := _draw(priors, generator)).values()
    path = 100 * ka / (volume * (ka - ke)) * (np.exp(-ke * times) - np.exp(-ka * times))
    central = {"rate": "ka * G / V - ke * C", "initial": 0}
    model = {
        "states": {
            "G": {"rate": "-ka * G", "initial": 100},
            "C": central | {"noise": {"scale": _spec(priors["C.noise"])}},
        },
        "parameters": {name: _spec(priors[name]) for name in ("ka", "ke", "V")},
    }
    return _fit(model, {"t": times, "C": generator.normal(path, noise)}, truths, seed)


def logistic(seed: int) -> Run:
    """Counts of a population that grows to its capacity, which some records never reach."""
    priors = {"r": (-0.5, 0.4), "K": (5.5, 0.5), "N.initial": (2, 0.5)}
    generator, times = np.random.default_rng(seed), np.arange(10.0)
    rate, capacity, first = (truths := _draw(priors, generator)).values()
    path = capacity / (1 + (capacity / first - 1) * np.exp(-rate * times))
    state = {"rate": "r * N * (1 - N / K)", "initial": _spec(priors["N.initial"])}
    model = {
        "states": {"N": state | {"noise": {"type": "poisson"}}},
        "parameters": {name: _spec(priors[name]) for name in ("r", "K")},
    }
    return _fit(model, {"t": times, "N": generator.poisson(path).astype(float)}, truths, seed)


def _draw(priors: Priors, generator: np.random.Generator) -> dict[str, float]:
    return {name: generator.lognormal(*prior) for name, prior in priors.items()}


def _spec(prior: tuple[float, float]) -> dict[str, Any]:
    return {"type": "lognormal", "loc": prior[0], "scale": prior[1]}


def _fit(
    model: dict[str, Any],
    columns: dict[str, NDArray[np.float64]],
    truths: dict[str, float],
    seed: int,
) -> Run:
    """With the default sampler and run."""
    data = {"dataset": "simulated", "start": 0}
    document = {"task": "dynamics", "data": data, "model": model, "run": {"seed": seed}}
    with fitted(document, columns) as (chosen, report):
        rows = [[draw[name].item() for name in truths] for draw in chosen]
    return Run(truths, dict(zip(truths, np.transpose(rows), strict=True)), report.verdict.status)
