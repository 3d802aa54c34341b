"""The verdict on a dynamics job."""

import math
from collections.abc import Iterator, Mapping

from bnode.posterior.judging import fit
from bnode.posterior.judging.fidelity import MAX_CHANGE, MAX_MEAN_CHANGE, sampler_findings
from bnode.posterior.judging.verdict import conclude, gaps
from bnode.posterior.report.diagnostics import Diagnostics
from bnode.posterior.report.series import ParameterSummary, SeriesScores, Transitions
from bnode.posterior.report.verdict import Finding, Status, Verdict
from bnode.posterior.series.bounds import bound_findings
from bnode.posterior.series.convergence import mixing_findings
from bnode.spec.series.job import Nuts, SeriesSpec

# A path whose error is this share of a constant's has explained nothing.
FLAT = 0.95
GRAVE_DIVERGING_SHARE, NOTABLE_DEPTH_SHARE = 0.05, 0.1
FREE_THE_BOUND = "See first to the prior's bound that the draws pile up against."
ADD_A_TERM = (
    "The rates may lack a term, which a network can supply, or the noise may be of another type."
)

Scores = Mapping[str, SeriesScores]


def judge(
    spec: SeriesSpec,
    scores: Scores,
    parameters: Mapping[str, ParameterSummary],
    summarised: int,
    diagnostics: Diagnostics,
    final: bool,
) -> Verdict:
    """`summarised` is how many draws of each chain the parameters' summaries come from."""
    bounds = list(bound_findings(spec.model, parameters))
    findings = [
        *bounds,
        *_fit(scores, bool(bounds)),
        *_solver(diagnostics),
        *gaps(diagnostics, final),
    ]
    if mixing := diagnostics.mixing:
        findings += mixing_findings(mixing, parameters, summarised, final)
    if diagnostics.transitions:
        findings += _transitions(diagnostics.transitions)
    if not isinstance(spec.sampler, Nuts):
        findings += sampler_findings(spec.sampler)
    kind, split = ("held-out", "validation") if "validation" in scores else ("fitted", "train")
    shown = scores[split]
    return conclude(
        findings,
        f"On {shown.examples} {kind} observations, RMSE is {shown.rmse:.3g} against "
        f"{shown.blind_rmse:.3g} for a constant, and 90% bands hold {shown.coverage:.0%}.",
    )


def _fit(scores: Scores, at_bound: bool) -> Iterator[Finding]:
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
    chance = fit.CHANCE_DEVIATIONS * math.sqrt(0.9 * 0.1 / held.examples)
    if 0.9 - held.coverage > max(fit.MAX_COVERAGE_ERROR, chance):
        yield Finding(
            code="overconfident",
            status=Status.CONVERGED_WITH_CAVEATS,
            message=f"90% bands hold only {held.coverage:.0%} of the held-out observations.",
            advice=FREE_THE_BOUND if at_bound else ADD_A_TERM,
        )
    if held.failed_draws:
        yield Finding(
            code="failed_forecasts",
            status=Status.CONVERGED_WITH_CAVEATS,
            message=f"{held.failed_draws} of {held.draws} draws could not be solved through the "
            "held-out times, and are left out of those scores.",
            advice="Raise model.solver.max_steps, or bound the rates if they blow up.",
        )


def _transitions(seen: Transitions) -> Iterator[Finding]:
    steps, diverging = seen.steps * len(seen.diverging), sum(seen.diverging)
    if diverging:
        grave, failed = diverging > GRAVE_DIVERGING_SHARE * steps, sum(seen.failed_solves)
        smaller = "Raise sampler.target_acceptance" if seen.n_steps else "Lower sampler.step_size"
        yield Finding(
            code="divergences",
            status=Status.NOT_CONVERGED if grave else Status.CONVERGED_WITH_CAVEATS,
            message=f"{diverging} of the {steps} steps after burn-in diverged, {failed} of them at "
            "a solve that failed. The chains may avoid a part of the posterior.",
            advice=f"{smaller}{', raise model.solver.max_steps' * bool(failed)}, or narrow the "
            "priors.",
        )
    if (deepest := sum(seen.reached_max_depth or ())) > NOTABLE_DEPTH_SHARE * steps:
        yield Finding(
            code="max_depth",
            status=Status.CONVERGED_WITH_CAVEATS,
            message=f"{deepest / steps:.0%} of the steps were cut short at sampler.max_depth. That "
            "slows the chains, but does not bias them.",
            advice="If R-hat or ESS falls short, raise sampler.max_depth.",
        )


def _solver(diagnostics: Diagnostics) -> Iterator[Finding]:
    check = diagnostics.tolerance
    if check and not (check.mean_change <= MAX_MEAN_CHANGE and check.max_change <= MAX_CHANGE):
        yield Finding(
            code="tolerance",
            status=Status.CONVERGED_WITH_CAVEATS,
            message="Solving more exactly moves the observations' distributions by "
            f"{check.mean_change:.2g} on average and {check.max_change:.2g} at most.",
            advice="Lower model.solver.rtol and model.solver.atol.",
        )
