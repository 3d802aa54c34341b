"""Compares a job's predictions with a constant, which ignores the inputs, and with chance."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import erf

from bnode.data.arrays import Indices
from bnode.posterior.predict.predictions import Floats
from bnode.posterior.report.schema import AbsurdDraws, Finding, Status

# The probabilities of the central intervals whose coverage is scored.
LEVELS = (0.5, 0.8, 0.9, 0.95, 0.99)
# An error of coverage counts if it is this large, and also more than chance would explain.
MAX_COVERAGE_ERROR, CHANCE_DEVIATIONS = 0.03, 3
# A constant is easily fitted, so no posterior holds a draw with this many times its error.
ABSURD_RATIO = 10

Comparison = Mapping[str, tuple[float, float]]
"""By the name of a score that is better when lower: the draws' score, then the constant's."""


class ConstantScores(NamedTuple):
    rmse: float
    nll: float
    crps: float


def constant_scores(training_labels: Floats, labels: Floats) -> ConstantScores:
    """The scores of always predicting a normal with the training labels' mean and deviation.

    Both arrays are shaped [example, target]. The NLL is summed over the targets, and the other
    scores are averaged.
    """
    deviation = training_labels.std(axis=0).clip(min=math.sqrt(np.finfo(np.float32).tiny))
    errors = labels - training_labels.mean(axis=0)
    nll = (np.square(errors / deviation) + np.log(2 * np.pi * deviation**2)).sum(axis=1) / 2
    crps = mean_absolute_normal(errors, deviation) - deviation / math.sqrt(math.pi)
    return ConstantScores(math.sqrt(np.square(errors).mean()), nll.mean(), crps.mean())


def mean_absolute_normal(mean: Floats, deviation: Floats) -> Floats:
    """E|Z| for a normal Z, element by element."""
    scaled = mean / (deviation * math.sqrt(2))
    size: Floats = deviation * math.sqrt(2 / math.pi) * np.exp(-(scaled**2)) + mean * erf(scaled)
    return size


def chance_coverage_error(level: float, examples: int) -> float:
    """How far from its level the coverage of a calibrated interval will rarely be."""
    return CHANCE_DEVIATIONS * math.sqrt(level * (1 - level) / examples)


def choose_rows(count: int, limit: int | None) -> Indices:
    """At most `limit` of `count` rows to score, in rising order and the same at every call.

    They are chosen at random, because even spacing could fall in step with the order of classes.
    """
    if limit is None or count <= limit:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, limit, replace=False))


def worse_than_constant(where: str, comparison: Comparison, advice: str) -> Iterator[Finding]:
    """A poor fit if the draws fail to beat the constant on any one score.

    No score excuses another. One sound chain among three that blew up raises a mixture's NLL by
    only log 4, however wrong its mean and its intervals are. A score of NaN beats nothing.

    Args:
        where: What was scored, such as "the validation split".
        comparison: Such as `{"RMSE": (761, 68), "CRPS": (410, 45)}`.
        advice: What to try next.
    """
    lost = [
        f"{name} is {draws:.3g} against {constant:.3g}"
        for name, (draws, constant) in comparison.items()
        if not draws < constant
    ]
    if lost:
        yield Finding(
            code="worse_than_blind",
            status=Status.POOR_FIT,
            message=f"On {where} the draws predict no better than a constant: {', '.join(lost)}.",
            advice=advice,
        )


def absurd_among(ratios: Mapping[tuple[int, int], float]) -> AbsurdDraws | None:
    """The single draws that blew up, which scores of the whole mixture can hide, or None.

    Args:
        ratios: By chain and step, a draw's error on the training data divided by a constant's.
    """
    if not (absurd := [draw for draw, ratio in ratios.items() if ratio > ABSURD_RATIO]):
        return None
    return AbsurdDraws(
        checked=len(ratios),
        count=len(absurd),
        chains=sorted({chain for chain, _ in absurd}),
        first_step=min(step for _, step in absurd),
        worst_ratio=max(ratios.values()),
    )


def absurdity_findings(absurd: AbsurdDraws | None) -> Iterator[Finding]:
    """A poor fit if single draws err many times as much as a constant."""
    if absurd:
        yield Finding(
            code="absurd_draws",
            status=Status.POOR_FIT,
            message=f"{absurd.count} of the {absurd.checked} draws that were checked are absurd, "
            f"in chain {', '.join(map(str, absurd.chains))} and first at step {absurd.first_step}. "
            f"On the training data they err up to {absurd.worst_ratio:.3g} times as much as a "
            "constant does, which spoils the predictions that include them.",
            advice="If the chain blew up, lower sampler.step_size. If it had not yet settled, "
            "raise run.burn_in.",
        )
