"""Findings on whether the chains have settled, agree, and have moved enough."""

import math
from collections.abc import Iterator, Mapping

from bnode.posterior.report.mixing import LOOSE_RHAT, MIN_BULK_ESS, Limits, limits_for
from bnode.posterior.report.schema import Finding, Mixing, ParameterSummary, Status
from bnode.spec.extension import MIN_DRAWS_OF_A_CHAIN

# The worst of a thousand quantities strays further by chance than one does.
WORST_RHAT_ALLOWANCE = 3
MAX_STUCK_SHARE = 0.1
# The codes of the findings that a longer run may put right.
CURED_BY_TIME = ("rhat", "log_density", "ess", "few_draws")

Parameters = Mapping[str, ParameterSummary]


def convergence_findings(
    mixing: Mixing, parameters: Parameters, parameter_draws: int, final: bool
) -> Iterator[Finding]:
    """Holds R-hat and ESS against their limits.

    Args:
        mixing: The statistics of the log density, and of predictions, which are judged as a group.
        parameters: Named parameters, each of which has to meet the limits by itself.
        parameter_draws: How many draws of each chain the parameters' statistics come from.
        final: Whether the job has ended. Until then its draws are not faulted for being few.
    """
    parameter_limits = limits_for(len(mixing.log_density.values), parameter_draws)
    yield from _stuck(mixing)
    if not mixing.stuck_chains:
        disagreements = list(_disagreement(mixing, parameters, parameter_limits.rhat))
        yield from (
            [_short_chains(mixing)] if disagreements and _have_forgotten(mixing) else disagreements
        )
        if final:
            yield from _scarcity(mixing, parameters, parameter_limits)
    if mixing.single_chain:
        yield Finding(
            code="one_chain",
            status=Status.INCONCLUSIVE,
            message="There is one chain, so R-hat can only compare its parts with each other. That "
            "is the weaker test: it cannot see a mode that the chain never reached.",
            advice="Set sampler.chains to 4.",
        )


def shortfall(mixing: Mixing) -> float:
    """How many times as long the chains must be, as R-hat² − 1 and 1 / ESS fall with length."""
    if not (mixing.rhat and mixing.rhat_limit and mixing.ess_bulk and mixing.ess_limits):
        return MIN_DRAWS_OF_A_CHAIN / len(mixing.steps)
    density = mixing.log_density
    rhat = max(mixing.rhat.worst_tenth, density.rhat or 0)
    ess = min(mixing.ess_bulk.worst_tenth, density.ess_bulk or math.inf)
    return max((rhat**2 - 1) / (mixing.rhat_limit**2 - 1), mixing.ess_limits[0] / ess)


def _have_forgotten(mixing: Mixing) -> bool:
    """Whether nested R-hat meets the limits of the ordinary one, with no allowance for chance."""
    nested, density = mixing.nested_rhat, mixing.nested_rhat_of_log_density
    if not (nested and density):
        return False
    worst = 1 + (nested.worst - 1) / WORST_RHAT_ALLOWANCE
    return max(nested.worst_tenth, worst, density) <= LOOSE_RHAT


def _short_chains(mixing: Mixing) -> Finding:
    assert mixing.nested_rhat
    return Finding(
        code="short_chains",
        status=Status.CONVERGED_WITH_CAVEATS,
        message="No single chain has crossed the posterior, but together they have forgotten their "
        f"starts and no longer drift: nested R-hat is {mixing.nested_rhat.worst_tenth:.3f} or less "
        "for nine tenths of the predictions. That cannot show that separate modes have their due.",
        advice="Use all the chains together, and never one alone.",
    )


def _stuck(mixing: Mixing) -> Iterator[Finding]:
    if mixing.stuck_chains:
        yield Finding(
            code="stuck_draws",
            status=Status.NOT_CONVERGED,
            message=f"The draws of chain {', '.join(map(str, mixing.stuck_chains))} are all one "
            "point, so they show no uncertainty.",
            advice="Raise sampler.step_size, and see that sampler.temperature is above 0.",
        )
    elif mixing.stuck_quantities:
        few = mixing.stuck_quantities <= MAX_STUCK_SHARE * mixing.quantities
        yield Finding(
            code="stuck_quantities",
            status=Status.CONVERGED_WITH_CAVEATS if few else Status.NOT_CONVERGED,
            message=f"{mixing.stuck_quantities} of {mixing.quantities} predictions never change "
            "within a chain, and are left out of R-hat and ESS.",
            advice="Look for a part of the model that is saturated, or raise run.burn_in.",
        )


def _disagreement(mixing: Mixing, parameters: Parameters, own_limit: float) -> Iterator[Finding]:
    compared = "Parts of the chain" if mixing.single_chain else "The chains"
    faults, limit = [], mixing.rhat_limit
    highest, name = max(((p.rhat or 0, name) for name, p in parameters.items()), default=(0, ""))
    if highest > own_limit:
        faults.append(f"{name}: R-hat is {highest:.3f}, against a limit of {own_limit:.3f}")
    if (rhat := mixing.rhat) and limit:
        too_high = rhat.worst - 1 > WORST_RHAT_ALLOWANCE * (limit - 1)
        if too_high or rhat.worst_tenth > limit:
            faults.append(
                f"predictions: R-hat is {rhat.median:.3f} at the median, {rhat.worst_tenth:.3f} or "
                f"more for a tenth of them and {rhat.worst:.3f} at worst, against a limit of "
                f"{limit:.3f}"
            )
    if faults:
        cause = "They move slowly, or sit in different modes."
        if mixing.single_chain:
            cause = "The chain is still drifting, or moves slowly."
        yield Finding(
            code="rhat",
            status=Status.NOT_CONVERGED,
            message=f"{compared} disagree about {'; and about '.join(faults)}. {cause}",
            advice="Raise run.steps and run.burn_in. If the chains sit in different modes, narrow "
            "the priors.",
        )
    if (density := mixing.log_density.rhat) and limit and density > limit:
        yield Finding(
            code="log_density",
            status=Status.NOT_CONVERGED,
            message=f"{compared} disagree about the log density: its R-hat is {density:.3f}, "
            f"against a limit of {limit:.3f}.",
            advice="Run for longer. If its trace still rises or falls, raise run.burn_in too.",
        )


def _scarcity(mixing: Mixing, parameters: Parameters, own_limits: Limits) -> Iterator[Finding]:
    chains, draws = len(mixing.log_density.values), len(mixing.steps)
    if draws < MIN_DRAWS_OF_A_CHAIN or chains * draws <= MIN_BULK_ESS:
        yield Finding(
            code="few_draws",
            status=Status.INCONCLUSIVE,
            message=f"There are too few draws to show convergence: {chains * draws} were "
            f"checked, {draws} of each chain. It takes over {MIN_BULK_ESS}, and at least "
            f"{MIN_DRAWS_OF_A_CHAIN} of each.",
            advice="Lower run.thin, or run for longer.",
        )
        return
    density, traced = mixing.log_density, limits_for(chains, draws)
    if mixing.ess_limits:
        traced = Limits(traced.rhat, *mixing.ess_limits)
    sizes = [(name, p.ess_bulk or 0, p.ess_tail or 0, own_limits) for name, p in parameters.items()]
    sizes.append(("the log density", density.ess_bulk or 0, density.ess_tail or 0, traced))
    if mixing.ess_bulk and mixing.ess_tail:
        tenths = mixing.ess_bulk.worst_tenth, mixing.ess_tail.worst_tenth
        sizes.append(("a tenth of the predictions", *tenths, traced))
    share, name, bulk, tail, limits = min(
        (min(bulk / limits.ess_bulk, tail / limits.ess_tail), name, bulk, tail, limits)
        for name, bulk, tail, limits in sizes
    )
    if share < 1:
        yield Finding(
            code="ess",
            status=Status.INCONCLUSIVE,
            message=f"For {name}, the draws that were checked are worth {bulk:.0f} independent "
            f"ones, and {tail:.0f} in the tails. It takes {limits.ess_bulk} and {limits.ess_tail}.",
            advice="Raise run.steps and run.burn_in.",
        )
