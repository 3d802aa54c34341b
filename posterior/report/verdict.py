"""The verdict on any kind of job, and a whole report from nothing but named draws."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from bnode.posterior.predict.predictions import Floats
from bnode.posterior.report.baseline import absurdity_findings
from bnode.posterior.report.convergence import convergence_findings
from bnode.posterior.report.fidelity import fidelity_findings
from bnode.posterior.report.mixing import MAX_PARAMETERS, Traces, measure_mixing, summarise
from bnode.posterior.report.schema import (
    Diagnostics,
    Divergence,
    Evaluation,
    Finding,
    ParameterSummary,
    Scope,
    Status,
    Verdict,
)
from bnode.spec.sampling import Sampler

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
    sampler: Sampler | None = None,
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
        sampler: The settings of a stochastic-gradient sampler or an optimiser. None for NUTS.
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


def evaluate_draws(
    values: Floats,
    names: Sequence[str],
    log_density: Floats,
    steps: Sequence[int],
    *,
    final: bool = True,
    scores: Mapping[str, Any] = {},
    diagnostics: Diagnostics | None = None,
    **judged: Any,
) -> Evaluation:
    """The whole report of a job whose parameters each have a name and a meaning.

    Args:
        values: The draws, shaped [chain, draw, quantity]. The first 200 quantities are summarised
            and judged one by one, and all of them are judged as a group.
        names: The name of each quantity.
        log_density: The posterior's log density at each draw, shaped [chain, draw].
        steps: The step at which each draw was kept.
        final: Whether the job has ended.
        scores: By split, plain numbers by name, among which is the number of `examples`.
        diagnostics: Whatever else was measured. Its `mixing` is filled in here.
        judged: Further arguments of `reach_verdict`: `sampler`, `findings`, `fit` and so on.
    """
    (chains, draws, _), traces = values.shape, np.moveaxis(values.astype(np.float64), 2, 0)
    diagnostics, parameters = diagnostics or Diagnostics(), {}
    try:
        mixing = measure_mixing(Traces(list(steps), list(names), traces, log_density))
    except FloatingPointError as error:
        failures = [*diagnostics.failures, f"The report lacks R-hat and ESS: {error}."]
        diagnostics = diagnostics.model_copy(update={"failures": failures})
    else:
        diagnostics = diagnostics.model_copy(update={"mixing": mixing})
        parameters = summarise(names[:MAX_PARAMETERS], traces[:MAX_PARAMETERS])
    used = f"from {chains * draws} draws kept up to step {steps[-1]}"
    description = f"{'Final' if final else 'Provisional'}, {used}."
    return Evaluation(
        final=final,
        scope=Scope(step=steps[-1], draws=draws, chains=chains, description=description),
        draws=draws,
        thin=1,
        diagnostics=diagnostics,
        verdict=reach_verdict(
            diagnostics, final=final, parameters=parameters, parameter_draws=draws, **judged
        ),
        scores=scores,
        parameters=parameters,
    )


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
