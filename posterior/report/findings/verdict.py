"""The gravest finding sets the status."""

from collections.abc import Iterator

from bnode.posterior.report.findings.convergence import convergence_findings
from bnode.posterior.report.findings.evidence import Evidence
from bnode.posterior.report.findings.fidelity import fidelity_findings
from bnode.posterior.report.findings.fit import describe_fit, fit_findings
from bnode.posterior.report.schema.diagnostics import Diagnostics
from bnode.posterior.report.schema.verdict import Finding, Status, Verdict

SUMMARIES = {
    Status.POOR_FIT: "Do not use this model: its predictions cannot be trusted.",
    Status.NOT_A_POSTERIOR: "This job did not sample a posterior.",
    Status.NOT_CONVERGED: "The sampling has not converged, so the draws are an ensemble of "
    "plausible models, not a faithful sample of the posterior.",
    Status.INCONCLUSIVE: "There is too little evidence to say whether the sampling has converged.",
    Status.CONVERGED_WITH_CAVEATS: "The chains agree and have mixed, but mind the findings.",
    Status.CONVERGED: "The chains agree and have mixed, and no check found a fault.",
}


def judge(evidence: Evidence) -> Verdict:
    sources = (fit_findings, convergence_findings, fidelity_findings, _custom_layers)
    findings = [finding for source in sources for finding in source(evidence)]
    return conclude(
        [*findings, *gaps(evidence.diagnostics, evidence.final)], describe_fit(evidence)
    )


def _custom_layers(evidence: Evidence) -> Iterator[Finding]:
    if places := evidence.mode_dependent_places:
        yield Finding(
            code="training_mode",
            status=Status.CONVERGED_WITH_CAVEATS,
            message=f"The custom layer at {' or '.join(places)} is random, or acts otherwise while "
            "sampling than while predicting, so the target is not the exact posterior.",
            advice="For the exact posterior, remove its dropout, noise or batch norm.",
        )


def conclude(findings: list[Finding], fit: str) -> Verdict:
    findings = sorted(findings, key=lambda finding: list(Status).index(finding.status))
    status = findings[0].status if findings else Status.CONVERGED
    summary = f"{SUMMARIES[status]} {fit}"
    return Verdict(status=status, summary=summary, findings=findings)


def gaps(diagnostics: Diagnostics, final: bool) -> Iterator[Finding]:
    if not final:
        yield Finding(
            code="provisional",
            status=Status.INCONCLUSIVE,
            message="This report was made while the job ran, from a few draws and examples.",
            advice="Only a job that runs to its end gets the full checks.",
        )
    unchecked = diagnostics.mixing is None
    for failure in diagnostics.failures:
        yield Finding(
            code="check_failed",
            status=Status.INCONCLUSIVE if unchecked else Status.CONVERGED_WITH_CAVEATS,
            message=failure,
            advice="The job's log has the details.",
        )
