"""Findings on the predictions, which can be good from chains that have not converged."""

import math
from collections.abc import Iterator

from bnode.posterior.judging.evidence import Evidence
from bnode.posterior.report.scores import ClassScores, ValueScores
from bnode.posterior.report.verdict import Finding, Status

# Errors of calibration count if they are this large, and also more than chance would explain.
MAX_ECE = 0.02
MAX_COVERAGE_ERROR = 0.03
CHANCE_DEVIATIONS = 3


def fit_findings(evidence: Evidence) -> Iterator[Finding]:
    if (split := evidence.split) is None:
        return
    scores = evidence.scores[split]
    if not scores.nll < scores.blind_nll:
        yield Finding(
            code="worse_than_blind",
            status=Status.POOR_FIT,
            message=f"On the {split} split the draws predict worse (NLL {scores.nll:.3g}) than "
            f"ignoring the inputs would ({scores.blind_nll:.3g}).",
            advice="If the loss jumps about, lower sampler.step_size; if it is still falling, run "
            "for longer.",
        )
    elif fault := _miscalibration(scores):
        overconfident, figures = fault
        yield Finding(
            code="overconfident" if overconfident else "underconfident",
            status=Status.CONVERGED_WITH_CAVEATS,
            message=f"On the {split} split the predictions are "
            f"{'too sure' if overconfident else 'less sure than they could be'}: {figures}.",
            advice=_advice(evidence, overconfident),
        )


def describe_fit(evidence: Evidence) -> str:
    if (split := evidence.split) is None:
        return "No predictions were scored: that takes a split such as data.validation holds out."
    scores = evidence.scores[split]
    headline = (
        f"accuracy is {scores.accuracy:.1%}"
        if isinstance(scores, ClassScores)
        else f"RMSE is {scores.rmse:.3g}"
    )
    figures = (
        f"on {scores.examples} {split} examples, {headline} and NLL {scores.nll:.3g}, against "
        f"{scores.blind_nll:.3g} for a blind guess"
    )
    if not scores.nll < scores.blind_nll:
        return f"{figures[0].upper()}{figures[1:]}."
    if fault := _miscalibration(scores):
        return f"The predictions are {'over' if fault[0] else 'under'}confident: {figures}."
    return f"The predictions show no clear miscalibration: {figures}."


def _miscalibration(scores: ClassScores | ValueScores) -> tuple[bool, str] | None:
    """Whether the fault is overconfidence, and the figures that show it."""
    if isinstance(scores, ValueScores):
        for interval in sorted(scores.intervals, key=lambda it: -abs(it.coverage - it.level)):
            level, coverage = interval.level, interval.coverage
            chance = CHANCE_DEVIATIONS * math.sqrt(level * (1 - level) / scores.examples)
            if abs(coverage - level) > max(MAX_COVERAGE_ERROR, chance + 1 / scores.examples):
                return coverage < level, f"{level:.0%} intervals hold {coverage:.0%} of the values"
        return None
    if scores.ece <= max(MAX_ECE, _chance_ece(scores)):
        return None
    confidence = sum(row.examples * row.confidence for row in scores.reliability) / scores.examples
    figures = (
        f"ECE is {scores.ece:.3f}, with a mean confidence of {confidence:.1%} and an accuracy of "
        f"{scores.accuracy:.1%}"
    )
    return confidence > scores.accuracy, figures


def _chance_ece(scores: ClassScores) -> float:
    """What calibrated predictions would rarely exceed: each bin's gap is about half-normal."""
    variances = [
        row.examples * max(row.confidence * (1 - row.confidence), 0) for row in scores.reliability
    ]
    mean = math.sqrt(2 / math.pi) * sum(map(math.sqrt, variances))
    deviation = math.sqrt((1 - 2 / math.pi) * sum(variances))
    return (mean + CHANCE_DEVIATIONS * deviation) / scores.examples


def _advice(evidence: Evidence, overconfident: bool) -> str:
    if evidence.spec.likelihood.noise is not None:
        return "Remove likelihood.noise, so that the noise is inferred."
    if overconfident:
        return "Raise sampler.chains, or lower prior.scale."
    return "Run for longer, lower sampler.step_size, or try a sampler.temperature below 1."
