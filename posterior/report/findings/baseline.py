"""Compares a job's predictions with a constant, which ignores the inputs. For every kind of job."""

from collections.abc import Iterator, Mapping

from bnode.posterior.report.schema.diagnostics import Diagnostics
from bnode.posterior.report.schema.verdict import Finding, Status

Comparison = Mapping[str, tuple[float, float]]
"""By the name of a score that is better when lower: the draws' score, then the constant's."""


def worse_than_constant(where: str, comparison: Comparison, advice: str) -> Iterator[Finding]:
    """A poor fit if the draws fail to beat the constant on any one score.

    No score excuses another. One sound chain among three that blew up raises a mixture's NLL by
    only log 4, however wrong its mean and its intervals are. A score of NaN beats nothing.

    Args:
        where: What was scored, such as "the validation split".
        comparison: Such as `{"RMSE": (761, 68), "CRPS": (410, 45)}`.
        advice: What to try next.
    """
    lost = [
        f"{name} is {draws:.3g} against {constant:.3g}"
        for name, (draws, constant) in comparison.items()
        if not draws < constant
    ]
    if lost:
        yield Finding(
            code="worse_than_blind",
            status=Status.POOR_FIT,
            message=f"On {where} the draws predict no better than a constant: {', '.join(lost)}.",
            advice=advice,
        )


def absurdity_findings(diagnostics: Diagnostics) -> Iterator[Finding]:
    """A poor fit if single draws err many times as much as a constant."""
    if absurd := diagnostics.absurd_draws:
        yield Finding(
            code="absurd_draws",
            status=Status.POOR_FIT,
            message=f"{absurd.count} of the {absurd.checked} draws that were checked are absurd, "
            f"in chain {', '.join(map(str, absurd.chains))} and first at step {absurd.first_step}. "
            f"On the training data they err up to {absurd.worst_ratio:.3g} times as much as a "
            "constant does, which spoils the predictions that include them.",
            advice="If the chain blew up, lower sampler.step_size. If it had not yet settled, "
            "raise run.burn_in.",
        )
