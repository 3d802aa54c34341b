"""Findings on how well a dynamics job's paths follow its observations."""

import math
from collections.abc import Iterator, Mapping

from bnode.posterior.report.findings.baseline import worse_than_constant
from bnode.posterior.report.findings.fit import CHANCE_DEVIATIONS, MAX_COVERAGE_ERROR
from bnode.posterior.report.schema.dynamics import SeriesScores, StateScores
from bnode.posterior.report.schema.verdict import Finding, Status

# A path whose error is this share of a constant's has explained nothing.
FLAT = 0.95
FREE_THE_BOUND = "See first to the prior's bound that the draws pile up against."
ADD_A_TERM = (
    "The rates may lack a term, which a network can supply, or the noise may be of another type."
)

Scores = Mapping[str, SeriesScores]


def fit_findings(scores: Scores, at_bound: bool) -> Iterator[Finding]:
    """`at_bound` says whether some parameter's draws pile up against a bound of its prior."""
    states = scores["train"].states
    if flat := [name for name, each in states.items() if 0 < FLAT * each.blind_rmse < each.rmse]:
        yield Finding(
            code="flat_fit",
            status=Status.POOR_FIT if len(flat) == len(states) else Status.CONVERGED_WITH_CAVEATS,
            message=f"The path of {', '.join(flat)} fits the data no better than their mean does.",
            advice="Check the rates, and that the priors allow the data's units and pace.",
        )
    if (held := scores.get("validation")) is None:
        return
    advice = FREE_THE_BOUND if at_bound else ADD_A_TERM
    for name, own in held.states.items():
        if not _is_as_good_as(own, states[name]):
            assert own.blind_crps is not None
            errors = {"RMSE": (own.rmse, own.blind_rmse), "CRPS": (own.crps, own.blind_crps)}
            yield from worse_than_constant(f"the held-out values of {name}", errors, advice)
    chance = CHANCE_DEVIATIONS * math.sqrt(0.9 * 0.1 / held.examples)
    if 0.9 - held.coverage > max(MAX_COVERAGE_ERROR, chance):
        yield Finding(
            code="overconfident",
            status=Status.CONVERGED_WITH_CAVEATS,
            message=f"90% bands hold only {held.coverage:.0%} of the held-out observations.",
            advice=advice,
        )
    if held.failed_draws:
        yield Finding(
            code="failed_forecasts",
            status=Status.CONVERGED_WITH_CAVEATS,
            message=f"{held.failed_draws} of {held.draws} draws could not be solved through the "
            "held-out times, and are left out of those scores.",
            advice="Raise model.solver.max_steps, or bound the rates if they blow up.",
        )


def _is_as_good_as(held: StateScores, fitted: StateScores) -> bool:
    """Whether a path that fits well also forecasts with no more error, as far as chance can tell.

    What is left is then noise. Once an oscillation has died down to its mean, even the true path
    loses to a constant half of the time.
    """
    chance = CHANCE_DEVIATIONS * math.sqrt((1 / held.examples + 1 / fitted.examples) / 2)
    return max(held.rmse, held.crps) <= (1 + chance) * fitted.rmse < FLAT * fitted.blind_rmse
