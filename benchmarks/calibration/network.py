"""A small regression network, under the default prior and the recommended sampler."""

import numpy as np

from benchmarks.calibration.ranks import Run
from benchmarks.posteriors import tables
from benchmarks.posteriors.fitting import Floats, Table, fit
from bnode.models.network.priors import LOG_NOISE_SCALE
from bnode.spec.network.model import DEFAULT_PRIOR

UNITS, EXAMPLES, STEPS = 3, 20, 12_000
LEAST_SCATTER, MOST_SCATTER_SHARE = 0.3, 0.7
# Weights have symmetries, so predictions are ranked instead. The last is outside the data.
PLACES = np.array([-0.7, 0.2, 2.0])


def perceptron(seed: int, device: str = "cpu") -> Run:
    """One input, three tanh units and an inferred noise."""
    generator, inputs = np.random.default_rng(seed), np.linspace(-1, 1, EXAMPLES)
    truth, labels = _simulate(inputs, generator)
    document = {
        # Scaling by the data would make the prior depend on them.
        "data": {"batch_size": EXAMPLES, "validation": 0, "scale": "none"},
        "model": tables.perceptron([UNITS], "tanh"),
        "sampler": tables.RECOMMENDED,
        "run": {"steps": STEPS, "burn_in": STEPS // 4, "seed": seed},
    }
    result = fit(document, Table(inputs[:, None], labels), device)

    def quantities(weights: Floats) -> dict[str, Floats]:
        log_noise, means = weights[:, -1], _means(weights, PLACES).T
        errors = (labels - _means(weights, inputs)) / np.exp(log_noise[:, None])
        log_likelihood = -np.square(errors).sum(axis=1) / 2 - EXAMPLES * log_noise
        predictions = {f"mean at {place:g}": row for place, row in zip(PLACES, means, strict=True)}
        return predictions | {"log noise": log_noise, "log likelihood": log_likelihood}

    truths = {name: value.item() for name, value in quantities(truth[None]).items()}
    return Run(truths, quantities(np.concatenate(result.draws)), result.report.verdict.status)


def _simulate(inputs: Floats, generator: np.random.Generator) -> tuple[Floats, Floats]:
    """Weights from the prior, and labels that show both a curve and a scatter about it.

    The prior's noise spans many powers of ten, and the verdict would pass few runs at either end.
    A choice by the data alone leaves the ranks uniform.
    """
    scales = DEFAULT_PRIOR["scale"] * np.repeat([1, 1, UNITS**-0.5, 1], [UNITS, UNITS, UNITS, 1])
    while True:
        truth = generator.normal(0, [*scales, LOG_NOISE_SCALE])
        labels = generator.normal(_means(truth[None], inputs)[0], np.exp(truth[-1]))
        scatter = np.std(labels - np.polynomial.Polynomial.fit(inputs, labels, 3)(inputs))
        if LEAST_SCATTER < scatter < MOST_SCATTER_SHARE * labels.std():
            return truth, labels


def _means(weights: Floats, inputs: Floats) -> Floats:
    """From weights shaped [draw, parameter] to the network's outputs, shaped [draw, input]."""
    slopes, offsets, gains = (weights[:, None, n * UNITS : (n + 1) * UNITS] for n in range(3))
    return (gains * np.tanh(slopes * inputs[:, None] + offsets)).sum(axis=2) + weights[:, [-2]]
