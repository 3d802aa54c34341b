"""What a verdict says of a posterior that has several modes."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from bnode.posterior.report.schema.dynamics import Mode
from bnode.posterior.report.schema.verdict import Finding, Status

# A mode with this share of the mass has to be sampled.
COMPARABLE_SHARE = 0.05
# A chain has missed a mode if it spent less than this part of the mode's share there. That leaves
# room for the error of the share's estimate.
MISSED = 0.1
MOST_NAMED = 5


def mode_findings(modes: Sequence[Mode], can_hop: bool) -> Iterator[Finding]:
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


def describe_modes(modes: Sequence[Mode]) -> str:
    """A sentence for the summary, or nothing if the draws have one mode."""
    shares = [(fmean(mode.shares_of_draws), _place(mode)) for mode in modes]
    parts = [f"{share:.0%} near {place}" for share, place in shares if share >= 0.01]
    if len(parts) < 2:
        return ""
    return f"The draws lie in {len(parts)} modes, which a mean hides: {'; '.join(parts)}."


def _place(mode: Mode) -> str:
    return ", ".join(f"{name} = {value:.3g}" for name, value in [*mode.peak.items()][:MOST_NAMED])
