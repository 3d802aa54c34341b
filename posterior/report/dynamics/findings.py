"""The verdict on a dynamics job."""

from collections.abc import Iterator, Mapping

from bnode.posterior.report.dynamics.bounds import bound_findings
from bnode.posterior.report.dynamics.convergence import mixing_findings
from bnode.posterior.report.dynamics.fit import Scores, fit_findings
from bnode.posterior.report.dynamics.modes import describe_modes, mode_findings
from bnode.posterior.report.findings.baseline import absurdity_findings
from bnode.posterior.report.findings.fidelity import (
    MAX_CHANGE,
    MAX_MEAN_CHANGE,
    inflation_findings,
    sampler_findings,
    temperature_findings,
)
from bnode.posterior.report.findings.verdict import conclude, gaps
from bnode.posterior.report.schema.diagnostics import Diagnostics
from bnode.posterior.report.schema.dynamics import ParameterSummary, Transitions
from bnode.posterior.report.schema.verdict import Finding, Status, Verdict
from bnode.spec.dynamics.job import Nuts, SeriesSpec, StochasticSampler

GRAVE_DIVERGING_SHARE, NOTABLE_DEPTH_SHARE = 0.05, 0.1


def judge(
    spec: SeriesSpec,
    scores: Scores,
    parameters: Mapping[str, ParameterSummary],
    summarised: int,
    diagnostics: Diagnostics,
    final: bool,
) -> Verdict:
    """`summarised` is how many draws of each chain the parameters' summaries come from."""
    bounds = list(bound_findings(spec.model, parameters))
    findings = [
        *bounds,
        *absurdity_findings(diagnostics),
        *fit_findings(scores, bool(bounds)),
        *mode_findings(diagnostics.modes, isinstance(spec.sampler, Nuts)),
        *_solver(diagnostics),
        *gaps(diagnostics, final),
    ]
    if mixing := diagnostics.mixing:
        findings += mixing_findings(mixing, parameters, summarised, final)
    if diagnostics.transitions:
        findings += _transitions(diagnostics.transitions)
    if not isinstance(spec.sampler, Nuts):
        findings += _langevin(spec.sampler, diagnostics)
    kind, split = ("held-out", "validation") if "validation" in scores else ("fitted", "train")
    shown = scores[split]
    fit = (
        f"On {shown.examples} {kind} observations, RMSE is {shown.rmse:.3g} against "
        f"{shown.blind_rmse:.3g} for a constant, and 90% bands hold {shown.coverage:.0%}."
    )
    return conclude(findings, f"{fit} {describe_modes(diagnostics.modes)}".rstrip())


def _langevin(sampler: StochasticSampler, diagnostics: Diagnostics) -> Iterator[Finding]:
    yield from sampler_findings(sampler)
    if widenings := diagnostics.widenings:
        yield from inflation_findings(widenings, tuned=sampler.lacks_step_size)
    if diagnostics.kinetic_temperature:
        yield from temperature_findings(diagnostics.kinetic_temperature)


def _transitions(seen: Transitions) -> Iterator[Finding]:
    steps, diverging = seen.steps * len(seen.diverging), sum(seen.diverging)
    if diverging:
        grave, failed = diverging > GRAVE_DIVERGING_SHARE * steps, sum(seen.failed_solves)
        smaller = "Raise sampler.target_acceptance" if seen.n_steps else "Lower sampler.step_size"
        yield Finding(
            code="divergences",
            status=Status.NOT_CONVERGED if grave else Status.CONVERGED_WITH_CAVEATS,
            message=f"{diverging} of the {steps} steps after burn-in diverged, {failed} of them at "
            "a solve that failed. The chains may avoid a part of the posterior.",
            advice=f"{smaller}{', raise model.solver.max_steps' * bool(failed)}, or narrow the "
            "priors.",
        )
    if (deepest := sum(seen.reached_max_depth or ())) > NOTABLE_DEPTH_SHARE * steps:
        yield Finding(
            code="max_depth",
            status=Status.CONVERGED_WITH_CAVEATS,
            message=f"{deepest / steps:.0%} of the steps were cut short at sampler.max_depth. That "
            "slows the chains, but does not bias them.",
            advice="If R-hat or ESS falls short, raise sampler.max_depth.",
        )


def _solver(diagnostics: Diagnostics) -> Iterator[Finding]:
    check = diagnostics.tolerance
    if check and not (check.mean_change <= MAX_MEAN_CHANGE and check.max_change <= MAX_CHANGE):
        yield Finding(
            code="tolerance",
            status=Status.CONVERGED_WITH_CAVEATS,
            message="Solving more exactly moves the observations' distributions by "
            f"{check.mean_change:.2g} on average and {check.max_change:.2g} at most.",
            advice="Lower model.solver.rtol and model.solver.atol.",
        )
