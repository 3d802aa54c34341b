"""The verdict on a network job. Its predictions can be good from chains that never converged."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bnode.posterior.report.baseline import (
    CHANCE_DEVIATIONS,
    MAX_COVERAGE_ERROR,
    Comparison,
    chance_coverage_error,
    worse_than_constant,
)
from bnode.posterior.report.network.schema import ClassScores, Scores, ValueScores
from bnode.posterior.report.schema import Diagnostics, Divergence, Finding, Status, Verdict
from bnode.posterior.report.verdict import reach_verdict
from bnode.spec.network.job import Settings
from bnode.spec.sampling import Laplace, Mclmc, Nuts

# An expected calibration error counts if it is this large, and more than chance would explain.
MAX_ECE = 0.02
# With fewer examples, or a larger error that chance may explain, calibration is left undecided.
MIN_CALIBRATION_EXAMPLES, NOTABLE_ECE, NOTABLE_COVERAGE_ERROR = 100, 0.05, 0.1
# Draws predict well if each of their errors is at most this share of a constant's.
GOOD_ERROR_SHARE = 0.5

STEADY_OR_LONGER = (
    "If the loss jumps about, lower sampler.step_size; if it is still falling, run for longer."
)
ADVICE = {
    "stuck_quantities": "Look in model.layers for units that are dead or saturated, or raise "
    "sampler.step_size.",
    "ess": "Space the draws further apart: raise run.epochs or run.steps, and run.thin with it.",
    "tolerance": "In each ode layer, lower solver.rtol and solver.atol, or solver.step_size.",
}


@dataclass(frozen=True)
class Evidence:
    """What the verdict on a network job rests on."""

    spec: Settings
    dropout_places: Sequence[str]
    scores: dict[str, Scores]
    diagnostics: Diagnostics
    divergences: Sequence[Divergence]
    final: bool
    training_scores: Scores | None = None
    """The scores of some training examples, if no held-out split was scored."""
    mode_dependent_places: Sequence[str] = ()
    """Where the custom layers stand, if some act otherwise in sampling than in predicting."""

    @property
    def split(self) -> str | None:
        """The split to judge by. Advice that followed the test split would tune on it."""
        return next((name for name in ("validation", "test") if name in self.scores), None)


def judge(evidence: Evidence) -> Verdict:
    has_momentum = evidence.diagnostics.kinetic_temperature is not None
    faster = "lower sampler.friction" if has_momentum else "try sampler.type sghmc"
    if isinstance(evidence.spec.sampler, Mclmc | Nuts):
        faster = "narrow the network"
    mix_better = (
        "A neural network's chains often disagree. To mix better, raise run.epochs or run.steps, "
        f"or {faster}. If you only need good predictions, more sampler.chains usually help more "
        "than longer ones."
    )
    return reach_verdict(
        evidence.diagnostics,
        final=evidence.final,
        sampler=evidence.spec.sampler,
        divergences=evidence.divergences,
        findings=[*_worse_than_blind(evidence), *_calibration(evidence), *_inexact(evidence)],
        fit=_describe_fit(evidence),
        advice=ADVICE | {"rhat": mix_better},
    )


def _calibration(evidence: Evidence) -> Iterator[Finding]:
    if (split := evidence.split) is None or _fits_poorly(evidence):
        return
    if fault := _miscalibration(evidence.scores[split]):
        overconfident, figures = fault
        yield Finding(
            code="overconfident" if overconfident else "underconfident",
            status=Status.CONVERGED_WITH_CAVEATS,
            message=f"On the {split} split the predictions are "
            f"{'too sure' if overconfident else 'less sure than they could be'}: {figures}.",
            advice=_advice(evidence, overconfident),
        )


def _describe_fit(evidence: Evidence) -> str:
    if (split := evidence.split) is None:
        return f"No held-out predictions were scored: for that, {evidence.spec.validation_advice}."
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
    if _fits_poorly(evidence):
        return f"On {figures}."
    if fault := _miscalibration(scores):
        return f"The predictions are {'over' if fault[0] else 'under'}confident: on {figures}."
    if _too_few_to_judge(scores):
        return f"There are too few examples to judge calibration: on {figures}."
    good = all(draws <= GOOD_ERROR_SHARE * constant for draws, constant in errors)
    skill = "predict well" if good else "beat a constant by less than a factor of two"
    return f"The draws {skill}, and show no clear miscalibration: on {figures}."


def _fits_poorly(evidence: Evidence) -> bool:
    return bool(evidence.diagnostics.absurd_draws) or any(_worse_than_blind(evidence))


def _worse_than_blind(evidence: Evidence) -> Iterator[Finding]:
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
            chance = chance_coverage_error(level, scores.examples)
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
    """Whether calibration is left undecided, given that chance could explain its error."""
    if scores.examples < MIN_CALIBRATION_EXAMPLES:
        return True
    if isinstance(scores, ClassScores):
        return scores.ece > NOTABLE_ECE
    return any(abs(it.coverage - it.level) > NOTABLE_COVERAGE_ERROR for it in scores.intervals)


def _chance_ece(scores: ClassScores) -> float:
    """The ECE that calibrated predictions rarely exceed. Each bin's gap is about half-normal."""
    variances = [
        row.examples * max(row.confidence * (1 - row.confidence), 0) for row in scores.reliability
    ]
    mean = math.sqrt(2 / math.pi) * sum(map(math.sqrt, variances))
    deviation = math.sqrt((1 - 2 / math.pi) * sum(variances))
    return (mean + CHANCE_DEVIATIONS * deviation) / scores.examples


def _advice(evidence: Evidence, overconfident: bool) -> str:
    if isinstance(evidence.spec.likelihood.noise, float):
        return "Remove likelihood.noise, so that the noise is inferred."
    if overconfident:
        return "Raise sampler.chains, or lower prior.scale."
    if isinstance(evidence.spec.sampler, Mclmc | Nuts | Laplace):
        return "Run for longer, or try another prior: `hierarchical` infers its scales."
    return "Run for longer, lower sampler.step_size, or try a sampler.temperature below 1."


def _inexact(evidence: Evidence) -> Iterator[Finding]:
    """The parts of a job that make its chains aim at something other than the exact posterior."""
    if evidence.spec.data.augment.enabled:
        yield Finding(
            code="augmentation",
            status=Status.CONVERGED_WITH_CAVEATS,
            message="The images are augmented, so the target is not the exact posterior.",
            advice="For the exact posterior, remove data.augment.",
        )
    if places := evidence.dropout_places:
        yield Finding(
            code="dropout",
            status=Status.CONVERGED_WITH_CAVEATS,
            message="Dropout is on while sampling, so the target is not the exact posterior.",
            advice=f"For the exact posterior, remove {', '.join(places)}.",
        )
    if places := evidence.mode_dependent_places:
        yield Finding(
            code="training_mode",
            status=Status.CONVERGED_WITH_CAVEATS,
            message=f"The layer at {' or '.join(places)} is random, or acts otherwise while "
            "sampling than while predicting, so the target is not the exact posterior.",
            advice="For the exact posterior, remove its dropout, noise or batch norm, or keep it "
            "in eval mode.",
        )
