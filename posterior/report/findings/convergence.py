"""Findings on whether the chains have settled, agree, and have moved enough."""

from collections.abc import Iterator

from bnode.posterior.report.diagnostics.limits import MIN_BULK_ESS, limits_for
from bnode.posterior.report.findings.evidence import Evidence
from bnode.posterior.report.schema.diagnostics import Mixing
from bnode.posterior.report.schema.verdict import Finding, Status

# Shorter chains have too few lags for their ESS to mean anything.
MIN_DRAWS_OF_A_CHAIN = 10
# More chains than this get too small a share of a report's draws, however long they are.
MAX_CHECKED_CHAINS = 16
# The worst of a thousand quantities strays further by chance than one does.
WORST_RHAT_ALLOWANCE = 3
MAX_STUCK_SHARE = 0.1

LONGER = "raise run.epochs or run.steps"


def convergence_findings(evidence: Evidence) -> Iterator[Finding]:
    if (mixing := evidence.diagnostics.mixing) is None:
        return
    yield from _stuck(mixing)
    yield from _disagreement(mixing, evidence.diagnostics.kinetic_temperature is not None)
    if evidence.final and not mixing.stuck_chains:
        yield from _scarcity(mixing)
    yield from one_chain(mixing)


def one_chain(mixing: Mixing) -> Iterator[Finding]:
    if mixing.single_chain:
        yield Finding(
            code="one_chain",
            status=Status.INCONCLUSIVE,
            message="There is one chain, so R-hat can only compare its parts with each other. That "
            "is the weaker test: it cannot see a mode that the chain never reached.",
            advice="Set sampler.chains to 4.",
        )


def _stuck(mixing: Mixing) -> Iterator[Finding]:
    if mixing.stuck_chains:
        yield Finding(
            code="stuck_draws",
            status=Status.NOT_CONVERGED,
            message=f"The draws of chain {', '.join(map(str, mixing.stuck_chains))} are all one "
            "point, so they show no uncertainty about the weights.",
            advice="Raise sampler.step_size, and see that sampler.temperature is above 0.",
        )
    elif mixing.stuck_quantities:
        few = mixing.stuck_quantities <= MAX_STUCK_SHARE * mixing.quantities
        yield Finding(
            code="stuck_quantities",
            status=Status.CONVERGED_WITH_CAVEATS if few else Status.NOT_CONVERGED,
            message=f"{mixing.stuck_quantities} of {mixing.quantities} predictions never change "
            "within a chain, and are left out of R-hat and ESS.",
            advice="Look in model.layers for units that are dead or saturated, or raise "
            "sampler.step_size.",
        )


def _disagreement(mixing: Mixing, has_momentum: bool) -> Iterator[Finding]:
    if mixing.rhat is None or (limit := mixing.rhat_limit) is None:
        return
    rhat, density = mixing.rhat, mixing.log_density.rhat
    compared = "Parts of the chain" if mixing.single_chain else "The chains"
    if rhat.worst_tenth > limit or rhat.worst - 1 > WORST_RHAT_ALLOWANCE * (limit - 1):
        cause = "it is still drifting, or moves slowly"
        if not mixing.single_chain:
            cause = "they move slowly or sit in different modes, as a neural network's often do"
        faster = "lower sampler.friction" if has_momentum else "try sampler.type sghmc"
        yield Finding(
            code="rhat",
            status=Status.NOT_CONVERGED,
            message=f"{compared} disagree about predictions: {cause}. R-hat is {rhat.median:.2f} "
            f"at the median, {rhat.worst_tenth:.2f} or more for a tenth of them and "
            f"{rhat.worst:.2f} at worst, against a limit of {limit:.2f}.",
            advice=f"To mix better, {LONGER}, or {faster}. If you only need good "
            "predictions, more sampler.chains usually help more than longer ones.",
        )
    if density is not None and density > limit:
        yield Finding(
            code="log_density",
            status=Status.NOT_CONVERGED,
            message=f"{compared} disagree about the log density: its R-hat is {density:.2f}, "
            f"against a limit of {limit:.2f}.",
            advice=f"If its trace still rises or falls, raise run.burn_in, and {LONGER}.",
        )


def _scarcity(mixing: Mixing) -> Iterator[Finding]:
    chains, draws = len(mixing.log_density.values), len(mixing.steps)
    if draws < MIN_DRAWS_OF_A_CHAIN or chains * draws <= MIN_BULK_ESS:
        yield Finding(
            code="few_draws",
            status=Status.INCONCLUSIVE,
            message=f"There are too few draws to show convergence: {chains * draws} were "
            f"checked, {draws} of each chain. It takes over {MIN_BULK_ESS}, and at least "
            f"{MIN_DRAWS_OF_A_CHAIN} of each.",
            advice=f"Lower sampler.chains to {MAX_CHECKED_CHAINS} or fewer."
            if chains > MAX_CHECKED_CHAINS
            else f"Lower run.thin, or {LONGER}.",
        )
    elif mixing.ess_bulk and mixing.ess_tail:
        density, limits = mixing.log_density, limits_for(chains, draws)
        bulk = min(mixing.ess_bulk.worst_tenth, density.ess_bulk or 0)
        tail = min(mixing.ess_tail.worst_tenth, density.ess_tail or 0)
        if bulk < limits.ess_bulk or tail < limits.ess_tail:
            yield Finding(
                code="ess",
                status=Status.INCONCLUSIVE,
                message=f"For the log density or a tenth of the predictions, the {chains * draws} "
                f"draws that were checked are worth {bulk:.0f} independent ones, and {tail:.0f} in "
                f"the tails. It takes {limits.ess_bulk} and {limits.ess_tail}.",
                advice=f"Space the draws further apart: {LONGER}, and run.thin with it.",
            )
