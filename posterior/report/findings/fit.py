"""Findings on the predictions, which can be good from chains that have not converged."""

import math
from collections.abc import Iterator

from bnode.posterior.report.findings.baseline import (
    Comparison,
    absurdity_findings,
    worse_than_constant,
)
from bnode.posterior.report.findings.evidence import Evidence
from bnode.posterior.report.schema.scores import ClassScores, Scores, ValueScores
from bnode.posterior.report.schema.verdict import Finding, Status

# Errors of calibration count if they are this large, and also more than chance would explain.
MAX_ECE = 0.02
MAX_COVERAGE_ERROR = 0.03
CHANCE_DEVIATIONS = 3
# With fewer examples, or a larger error that chance may explain, calibration is left undecided.
MIN_CALIBRATION_EXAMPLES = 100
NOTABLE_ECE = 0.05
NOTABLE_COVERAGE_ERROR = 0.1
# Draws predict well if each of their errors is at most this share of a constant's.
GOOD_ERROR_SHARE = 0.5

STEADY_OR_LONGER = (
    "If the loss jumps about, lower sampler.step_size; if it is still falling, run for longer."
)


def fit_findings(evidence: Evidence) -> Iterator[Finding]:
    if faults := list(_poor_fit(evidence)):
        yield from faults
    elif (split := evidence.split) and (fault := _miscalibration(evidence.scores[split])):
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
        return "No held-out predictions were scored: for that, set data.validation above 0."
    scores = evidence.scores[split]
    if isinstance(scores, ClassScores):
        headline = f"accuracy is {scores.accuracy:.1%}, ECE {scores.ece:.3f} and NLL"
        errors = [(scores.nll, scores.blind_nll)]
    else:
        headline = "RMSE is"
        errors = [_comparison(scores)[name] for name in ("RMSE", "CRPS")]
    figures = (
        f"{scores.examples} {split} examples, {headline} {errors[0][0]:.3g}, against "
        f"{errors[0][1]:.3g} for a constant"
    )
    if any(_poor_fit(evidence)):
        return f"On {figures}."
    if fault := _miscalibration(scores):
        return f"The predictions are {'over' if fault[0] else 'under'}confident: on {figures}."
    if _too_few_to_judge(scores):
        return f"There are too few examples to judge calibration: on {figures}."
    good = all(draws <= GOOD_ERROR_SHARE * constant for draws, constant in errors)
    skill = "predict well" if good else "beat a constant by less than a factor of two"
    return f"The draws {skill}, and show no clear miscalibration: on {figures}."


def _poor_fit(evidence: Evidence) -> Iterator[Finding]:
    yield from absurdity_findings(evidence.diagnostics)
    scored = {"training": evidence.training_scores} if evidence.training_scores else evidence.scores
    for split, scores in scored.items():
        comparison = _comparison(scores)
        if findings := [*worse_than_constant(f"the {split} split", comparison, STEADY_OR_LONGER)]:
            yield from findings
            return


def _comparison(scores: Scores) -> Comparison:
    comparison = {"NLL": (scores.nll, scores.blind_nll)}
    if isinstance(scores, ClassScores):
        return comparison
    assert scores.blind_rmse is not None
    assert scores.blind_crps is not None
    errors = {"RMSE": (scores.rmse, scores.blind_rmse), "CRPS": (scores.crps, scores.blind_crps)}
    return errors | comparison


def _miscalibration(scores: Scores) -> tuple[bool, str] | None:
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


def _too_few_to_judge(scores: Scores) -> bool:
    """For scores whose error of calibration chance could explain."""
    if scores.examples < MIN_CALIBRATION_EXAMPLES:
        return True
    if isinstance(scores, ClassScores):
        return scores.ece > NOTABLE_ECE
    return any(abs(it.coverage - it.level) > NOTABLE_COVERAGE_ERROR for it in scores.intervals)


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
