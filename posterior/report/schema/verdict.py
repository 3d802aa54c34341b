"""What to make of a job, in plain words."""

from enum import StrEnum

from bnode.posterior.report.schema.part import Part


class Status(StrEnum):
    """From the gravest to the best."""

    POOR_FIT = "poor_fit"
    NOT_A_POSTERIOR = "not_a_posterior"
    NOT_CONVERGED = "not_converged"
    INCONCLUSIVE = "inconclusive"
    CONVERGED_WITH_CAVEATS = "converged_with_caveats"
    CONVERGED = "converged"


class Finding(Part):
    code: str
    status: Status
    """The best that a job with this finding can get."""
    message: str
    advice: str
    """What to try next."""


class Verdict(Part):
    status: Status
    summary: str
    findings: list[Finding]
    """The gravest first."""
