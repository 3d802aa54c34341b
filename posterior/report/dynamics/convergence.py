"""Findings on whether a dynamics job's chains agree, and have moved enough."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from bnode.posterior.report.diagnostics.limits import Limits, limits_for
from bnode.posterior.report.findings.convergence import one_chain
from bnode.posterior.report.schema.diagnostics import Mixing, Trace
from bnode.posterior.report.schema.dynamics import ParameterSummary
from bnode.posterior.report.schema.verdict import Finding, Status

LONGER = "Raise run.steps and run.burn_in"


class Quantity(NamedTuple):
    """Its statistics are 0 where the draws were too few to have any."""

    name: str
    rhat: float
    ess_bulk: float
    ess_tail: float
    limits: Limits

    @classmethod
    def of(cls, name: str, seen: ParameterSummary | Trace, limits: Limits) -> "Quantity":
        return cls(name, seen.rhat or 0, seen.ess_bulk or 0, seen.ess_tail or 0, limits)

    @property
    def disagreement(self) -> float:
        """R-hat's distance from 1, as a share of the most that is accepted."""
        return (self.rhat - 1) / (self.limits.rhat - 1)

    @property
    def sufficiency(self) -> float:
        """The scarcer ESS, as a share of the least that is accepted."""
        return min(self.ess_bulk / self.limits.ess_bulk, self.ess_tail / self.limits.ess_tail)


def mixing_findings(
    mixing: Mixing, parameters: Mapping[str, ParameterSummary], summarised: int, final: bool
) -> Iterator[Finding]:
    """`summarised` is how many draws of each chain the parameters' statistics come from."""
    if mixing.stuck_chains:
        yield Finding(
            code="stuck_draws",
            status=Status.NOT_CONVERGED,
            message=f"Chain {', '.join(map(str, mixing.stuck_chains))} never moved.",
            advice="Raise run.burn_in, and look at the metric failed_solves.",
        )
    else:
        quantities = list(_quantities(mixing, parameters, summarised))
        yield from _disagreement(max(quantities, key=lambda each: each.disagreement))
        if final:
            yield from _scarcity(min(quantities, key=lambda each: each.sufficiency))
    yield from one_chain(mixing)


def _quantities(
    mixing: Mixing, parameters: Mapping[str, ParameterSummary], summarised: int
) -> Iterator[Quantity]:
    chains = len(mixing.log_density.values)
    for name, summary in parameters.items():
        yield Quantity.of(name, summary, limits_for(chains, summarised))
    traced = limits_for(chains, len(mixing.steps))
    yield Quantity.of("the log density", mixing.log_density, traced)
    if mixing.rhat and mixing.ess_bulk and mixing.ess_tail:
        tenths = mixing.rhat.worst_tenth, mixing.ess_bulk.worst_tenth, mixing.ess_tail.worst_tenth
        yield Quantity("a tenth of the predicted states", *tenths, traced)


def _disagreement(worst: Quantity) -> Iterator[Finding]:
    if worst.disagreement > 1:
        yield Finding(
            code="rhat",
            status=Status.NOT_CONVERGED,
            message=f"The chains disagree about {worst.name}: R-hat is {worst.rhat:.3f}, against a "
            f"limit of {worst.limits.rhat:.3f}.",
            advice=f"{LONGER}. If they sit in different modes, narrow the priors.",
        )


def _scarcity(worst: Quantity) -> Iterator[Finding]:
    if worst.sufficiency < 1:
        yield Finding(
            code="ess",
            status=Status.INCONCLUSIVE,
            message=f"For {worst.name}, the draws are worth {worst.ess_bulk:.0f} independent ones, "
            f"and {worst.ess_tail:.0f} in the tails. It takes {worst.limits.ess_bulk} and "
            f"{worst.limits.ess_tail}.",
            advice=f"{LONGER}.",
        )
