"""What of a verdict becomes warnings of the job, and so travels with its draws and forecasts."""

from collections.abc import Iterator

from bnode.posterior.report.schema import Status, Verdict

WARNINGS = (
    *("flat_fit", "worse_than_blind", "absurd_draws", "prior_bound"),
    *("stuck_draws", "divergences", "check_failed"),
)
NOT_CONVERGED = (
    "the sampling had not converged, so bands from those draws may be too narrow or misplaced. "
    "The job's report says why, and what to try."
)


def lasting_warnings(verdict: Verdict, steps: int) -> Iterator[str]:
    for finding in verdict.findings:
        if finding.code in WARNINGS:
            yield f"{finding.message} {finding.advice}"
    if any(finding.status == Status.NOT_CONVERGED for finding in verdict.findings):
        yield _not_converged(steps)


def is_outdated(warning: str, steps: int) -> bool:
    """Whether it says that a run of another length than `steps` had not converged."""
    return warning.endswith(NOT_CONVERGED) and warning != _not_converged(steps)


def _not_converged(steps: int) -> str:
    return f"After {steps:,} steps {NOT_CONVERGED}"
