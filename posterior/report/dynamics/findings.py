"""The verdict on a dynamics job: how its paths fit, and its posterior's bounds and modes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from bnode.posterior.report.baseline import (
    CHANCE_DEVIATIONS,
    MAX_COVERAGE_ERROR,
    chance_coverage_error,
    worse_than_constant,
)
from bnode.posterior.report.convergence import Parameters
from bnode.posterior.report.dynamics.residuals import residual_findings
from bnode.posterior.report.dynamics.schema import Residuals, SeriesScores, StateScores
from bnode.posterior.report.schema import (
    Diagnostics,
    Divergence,
    Finding,
    Mode,
    ParameterSummary,
    Status,
    Verdict,
)
from bnode.posterior.report.verdict import reach_verdict
from bnode.spec.dynamics.job import SeriesSpec
from bnode.spec.dynamics.model import SeriesModel
from bnode.spec.dynamics.priors import RANGES, Prior
from bnode.spec.sampling import Nuts

# The gap from a bound to the 90% interval, as a share of that interval. It is 0.033 for a normal
# that is cut at its mode, and 0.06 for one cut a deviation away.
PRESSED_GAP = 0.05
# An interval over this share of the prior's spread may lie at the bound because the prior does.
INFORMED_WIDTH = 0.8
# A mode with this share of the mass has to be sampled.
COMPARABLE_SHARE = 0.05
# A chain has missed a mode if it spent less than this part of the mode's share there. That leaves
# room for the error of the share's estimate.
MISSED = 0.1
MOST_NAMED = 5
# A path whose error is this share of a constant's has explained nothing.
FLAT = 0.95
FREE_THE_BOUND = "See first to the prior's bound that the draws pile up against."
ADD_A_TERM = (
    "The rates may lack a term, which a network can supply, or the noise may be of another type."
)

Scores = Mapping[str, SeriesScores]


def judge(
    spec: SeriesSpec,
    scores: Scores,
    parameters: Parameters,
    parameter_draws: int,
    diagnostics: Diagnostics,
    final: bool,
    residuals: Mapping[str, Residuals] = {},
    divergences: Sequence[Divergence] = (),
) -> Verdict:
    """`scores` are by split. The arguments after it are described at `reach_verdict`."""
    sampler = None if isinstance(spec.sampler, Nuts) else spec.sampler
    bounds = list(_bound_findings(spec.model, parameters))
    modes = _mode_findings(diagnostics.modes, can_hop=sampler is None)
    kind, split = ("held-out", "validation") if "validation" in scores else ("fitted", "train")
    shown = scores[split]
    correlated = [name for name, noise in spec.model.noises.items() if noise.correlated]
    return reach_verdict(
        diagnostics,
        final=final,
        sampler=sampler,
        divergences=divergences,
        parameters=parameters,
        parameter_draws=parameter_draws,
        findings=[
            *bounds,
            *_fit_findings(scores, bool(bounds)),
            *modes,
            *residual_findings(residuals, correlated),
        ],
        fit=f"On {shown.examples} {kind} observations, {_errors(shown)}, "
        f"and 90% bands hold {shown.coverage:.0%}. " + _describe_modes(diagnostics.modes),
        advice={"stuck_draws": "Raise run.burn_in, and look at the metric failed_solves."},
    )


def _errors(scores: SeriesScores) -> str:
    """Each variable has units of its own, so their errors are not pooled."""
    if len(scores.states) == 1:
        return f"RMSE is {scores.rmse:.3g} against {scores.blind_rmse:.3g} for a constant"
    named = list(scores.states.items())[:MOST_NAMED]
    errors = (
        f"{it.rmse:.3g} for {name} (a constant's is {it.blind_rmse:.3g})" for name, it in named
    )
    return f"RMSE is {', '.join(errors)}"


def _fit_findings(scores: Scores, at_bound: bool) -> Iterator[Finding]:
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
        if name not in states or not _is_as_good_as(own, states[name]):
            assert own.blind_crps is not None
            errors = {"RMSE": (own.rmse, own.blind_rmse), "CRPS": (own.crps, own.blind_crps)}
            yield from worse_than_constant(f"the held-out values of {name}", errors, advice)
    if 0.9 - held.coverage > max(MAX_COVERAGE_ERROR, chance_coverage_error(0.9, held.examples)):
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


def _bound_findings(model: SeriesModel, parameters: Parameters) -> Iterator[Finding]:
    """A caveat if the data push some parameters against a bound of their prior."""
    priors, pressed = model.unknowns(series=1), []
    for label, summary in parameters.items():
        if (name := label.partition("[")[0]) not in priors:
            continue
        prior, _ = priors[name]
        # No state, noise or spread that has to be positive can be given room below 0.
        limits = (prior.least, math.inf) if name in model.parameters else (0.0, math.inf)
        limits = (0.0, 1.0) if name.endswith(".noise.share") else limits
        limits = (
            RANGES[prior.varies.type] if prior.varies and prior.varies.type != "normal" else limits
        )
        if bound := _pressed_bound(prior, summary, limits):
            pressed.append(f"{label} at its {bound}")
    if pressed:
        rest = f" and {len(pressed) - MOST_NAMED} more" * (len(pressed) > MOST_NAMED)
        yield Finding(
            code="prior_bound",
            status=Status.CONVERGED_WITH_CAVEATS,
            message=f"The draws pile up against a prior's bound: {', '.join(pressed[:MOST_NAMED])}"
            f"{rest}. The data may call for a value beyond it.",
            advice="Widen the bound, unless it is a true limit. Check the rates' signs and units "
            "too: for dates they are per data.time_unit.",
        )


def _pressed_bound(
    prior: Prior, summary: ParameterSummary, limits: tuple[float, float]
) -> str | None:
    """A bound that is one of the `limits` is in the nature of the thing, and does not count."""
    (low, high), width = prior.support, summary.q95 - summary.q05
    if width > INFORMED_WIDTH * prior.bulk[1]:
        return None
    if high not in limits and high - summary.q95 <= PRESSED_GAP * width:
        return f"upper bound of {high:g}"
    if low not in limits and summary.q05 - low <= PRESSED_GAP * width:
        return f"lower bound of {low:g}"
    return None


def _mode_findings(modes: Sequence[Mode], can_hop: bool) -> Iterator[Finding]:
    """`can_hop` says whether the sampler has moves between modes."""
    missed = [
        mode
        for mode in modes
        if mode.estimated_share >= COMPARABLE_SHARE
        and min(mode.shares_of_draws) < MISSED * mode.estimated_share
    ]
    if missed:
        places = "; ".join(f"about {m.estimated_share:.0%} at {_place(m)}" for m in missed)
        other = "raise run.steps" if can_hop else "use sampler.type nuts, which moves between modes"
        yield Finding(
            code="modes",
            status=Status.NOT_CONVERGED,
            message=f"The posterior has {len(modes)} modes, and some chains miss a part of its "
            f"mass: {places}.",
            advice=f"If you can rule a mode out, bound the priors. If not, {other}.",
        )


def _describe_modes(modes: Sequence[Mode]) -> str:
    """A sentence for the summary, or nothing if the draws have one mode."""
    shares = [(fmean(mode.shares_of_draws), _place(mode)) for mode in modes]
    parts = [f"{share:.0%} near {place}" for share, place in shares if share >= 0.01]
    if len(parts) < 2:
        return ""
    return f"The draws lie in {len(parts)} modes, which a mean hides: {'; '.join(parts)}."


def _place(mode: Mode) -> str:
    return ", ".join(f"{name} = {value:.3g}" for name, value in [*mode.peak.items()][:MOST_NAMED])
