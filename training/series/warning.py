"""What of a verdict becomes warnings of the job, and so travels with its draws and forecasts."""

from collections.abc import Iterator

from bnode.posterior.report.verdict import Status, Verdict

WARNINGS = ("flat_fit", "prior_bound", "stuck_draws", "divergences", "check_failed")


def lasting_warnings(verdict: Verdict, steps: int) -> Iterator[str]:
    for finding in verdict.findings:
        if finding.code in WARNINGS:
            yield f"{finding.message} {finding.advice}"
    if any(finding.status == Status.NOT_CONVERGED for finding in verdict.findings):
        # A job keeps its warnings when it is extended, so this one says when it held.
        yield (
            f"After {steps:,} steps the sampling had not converged, so bands from those draws may "
            "be too narrow or misplaced. The job's report says why, and what to try."
        )
