"""The verdict on any kind of job."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from bnode.posterior.report.baseline import absurdity_findings
from bnode.posterior.report.convergence import convergence_findings
from bnode.posterior.report.fidelity import fidelity_findings
from bnode.posterior.report.schema import (
    Diagnostics,
    Divergence,
    Finding,
    ParameterSummary,
    Status,
    Verdict,
)
from bnode.spec.sampling import AnySampler

SUMMARIES = {
    Status.POOR_FIT: "Do not use this model: its predictions cannot be trusted.",
    Status.NOT_A_POSTERIOR: "This job did not sample a posterior.",
    Status.NOT_CONVERGED: "The sampling has not converged, so the draws are an ensemble of "
    "plausible models, not a faithful sample of the posterior.",
    Status.INCONCLUSIVE: "There is too little evidence to say whether the sampling has converged.",
    Status.CONVERGED_WITH_CAVEATS: "The chains agree and have mixed, but mind the findings.",
    Status.CONVERGED: "The chains agree and have mixed, and no check found a fault.",
}


def reach_verdict(
    diagnostics: Diagnostics,
    *,
    final: bool,
    sampler: AnySampler | None = None,
    divergences: Sequence[Divergence] = (),
    parameters: Mapping[str, ParameterSummary] = {},
    parameter_draws: int = 0,
    findings: Iterable[Finding] = (),
    fit: str = "",
    advice: Mapping[str, str] = {},
) -> Verdict:
    """Makes the checks that every kind of job gets. The gravest finding sets the status.

    Args:
        diagnostics: What was measured. Each part that is present is judged.
        final: Whether the job has ended. A provisional verdict is at best inconclusive.
        sampler: Its settings, some of which bias the draws. It may be None for NUTS.
        divergences: The times that the job blew up and went back to a checkpoint.
        parameters: Named parameters, each of which has to meet the limits on R-hat and ESS.
        parameter_draws: How many draws of each chain the parameters' statistics come from.
        findings: What the checks of this kind of job alone have found.
        fit: A sentence on how well the draws predict, which ends the summary.
        advice: By a finding's code, advice that suits this kind of job better than the usual.
    """
    found = [*absurdity_findings(diagnostics.absurd_draws), *findings]
    if diagnostics.mixing:
        found += convergence_findings(diagnostics.mixing, parameters, parameter_draws, final)
    found += [*fidelity_findings(diagnostics, sampler, divergences), *_gaps(diagnostics, final)]
    found = [it.model_copy(update={"advice": advice.get(it.code, it.advice)}) for it in found]
    found.sort(key=lambda finding: list(Status).index(finding.status))
    status = found[0].status if found else Status.CONVERGED
    return Verdict(status=status, summary=f"{SUMMARIES[status]} {fit}".rstrip(), findings=found)


def _gaps(diagnostics: Diagnostics, final: bool) -> Iterator[Finding]:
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
