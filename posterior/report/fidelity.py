"""Findings on whether the chains aim at the model's posterior, and simulate it faithfully."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean

from bnode.posterior.report.schema import (
    Diagnostics,
    Divergence,
    Finding,
    KineticTemperature,
    Status,
    ToleranceCheck,
    Transitions,
)
from bnode.spec.sampling import AnySampler, Laplace, Optimiser, SgldLegacy

# As shares of the target, beyond three standard errors.
TEMPERATURE_SLACK, GRAVE_TEMPERATURE_ERROR = 0.1, 0.5
# As multiples of the posterior's deviation. A tuned step aims at 1.05.
MAX_WIDENING, GRAVE_WIDENING = 1.12, 1.25
BIAS_ITERATIONS = 20
# In total variation, between predictions at the job's tolerance and at a tighter one.
MAX_MEAN_CHANGE, MAX_CHANGE = 0.01, 0.2
# As shares of the steps after burn-in.
GRAVE_DIVERGING_SHARE, NOTABLE_DEPTH_SHARE = 0.05, 0.1


def fidelity_findings(
    diagnostics: Diagnostics, sampler: AnySampler | None, divergences: Sequence[Divergence]
) -> Iterator[Finding]:
    """`sampler` may be None for one that has no setting that biases it, such as NUTS."""
    if sampler:
        yield from _settings(sampler)
    if diagnostics.kinetic_temperature:
        yield from _temperature(diagnostics.kinetic_temperature)
    if diagnostics.widenings:
        yield from _inflation(diagnostics.widenings, tuned=sampler is None or sampler.is_tuned)
    if diagnostics.tolerance:
        yield from _tolerance(diagnostics.tolerance)
    if diagnostics.transitions:
        yield from _transitions(diagnostics.transitions)
    if divergences:
        times = "once" if len(divergences) == 1 else f"{len(divergences)} times"
        remedy = getattr(sampler, "steadying_advice", "Raise run.burn_in")
        yield Finding(
            code="divergences",
            status=Status.CONVERGED_WITH_CAVEATS,
            message=f"The job diverged {times}, last at step {divergences[-1].step}, and went on "
            "with a smaller step size. Draws from before then may be biased by the larger one.",
            advice=f"{remedy}, so that the run needs no restart.",
        )


def _settings(sampler: AnySampler) -> Iterator[Finding]:
    if isinstance(sampler, Laplace):
        yield Finding(
            code="laplace",
            status=Status.NOT_A_POSTERIOR,
            message="The draws come from a normal approximation at a mode, which no check compares "
            "with the posterior.",
            advice="To sample the posterior, leave sampler out.",
        )
    elif isinstance(sampler, SgldLegacy):
        yield Finding(
            code="sgld_legacy",
            status=Status.NOT_A_POSTERIOR,
            message="sgld_legacy has the wrong noise and no prior, so it samples no posterior.",
            advice="Set sampler.type to sgld.",
        )
    elif sampler.temperature == 0:
        optimiser = isinstance(sampler, Optimiser)
        yield Finding(
            code="point_estimate",
            status=Status.NOT_A_POSTERIOR,
            message=f"{sampler.type if optimiser else 'A sampler at temperature 0'} seeks a point "
            "estimate, which says nothing of the uncertainty about the weights.",
            advice="Set sampler.type to sgld." if optimiser else "Set sampler.temperature to 1.",
        )
    elif sampler.temperature != 1:
        yield Finding(
            code="temperature",
            status=Status.CONVERGED_WITH_CAVEATS,
            message=f"The temperature is {sampler.temperature:g}, so the draws' spread is "
            f"{'narrower' if sampler.temperature < 1 else 'wider'} than the Bayesian one.",
            advice="For the Bayesian posterior, set sampler.temperature to 1.",
        )
    if sampler.temperature and sampler.explores_quietly:
        yield Finding(
            code="quiet_exploration",
            status=Status.CONVERGED_WITH_CAVEATS,
            message="No noise is added while exploring, so each cycle's draws are closer together "
            "than the temperature implies.",
            advice="For draws at the full temperature, set sampler.step_size.quiet to false.",
        )


def _inflation(widenings: Sequence[float | None], tuned: bool) -> Iterator[Finding]:
    """The chains' draws are pooled, and so their widenings are too."""
    pooled = math.sqrt(fmean((widening or math.inf) ** 2 for widening in widenings))
    if pooled <= MAX_WIDENING:
        return
    message = "The step size is too large to be stable where the posterior is narrowest."
    if pooled < math.inf:
        message = (
            f"The step size and the noise of the batches make the draws about {pooled:.3g} times "
            "as wide as the posterior, in the direction that they inflate most."
        )
    yield Finding(
        code="inflation",
        status=Status.NOT_CONVERGED if pooled > GRAVE_WIDENING else Status.CONVERGED_WITH_CAVEATS,
        message=message,
        advice="The posterior got narrower after the step size was tuned: raise run.burn_in."
        if tuned
        else "Leave sampler.step_size out, so that it is tuned, or lower it.",
    )


def _temperature(measured: KineticTemperature) -> Iterator[Finding]:
    target, chains = measured.target, zip(measured.means, measured.standard_errors, strict=True)
    excess, mean = max((abs(mean - target) - 3 * error, mean) for mean, error in chains)
    if target and excess > TEMPERATURE_SLACK * target:
        grave = excess > GRAVE_TEMPERATURE_ERROR * target
        yield Finding(
            code="kinetic_temperature",
            status=Status.NOT_CONVERGED if grave else Status.CONVERGED_WITH_CAVEATS,
            message=f"A chain's kinetic temperature is {mean:.3g}, where it should be {target:g}: "
            f"it runs too {'hot' if mean > target else 'cold'}.",
            advice="Lower sampler.step_size, or raise data.batch_size, whose noise heats a chain."
            if mean > target
            else "Raise run.burn_in, so that the momentum can warm up, or lower sampler.step_size.",
        )


def _tolerance(check: ToleranceCheck) -> Iterator[Finding]:
    if not (check.mean_change <= MAX_MEAN_CHANGE and check.max_change <= MAX_CHANGE):
        yield Finding(
            code="tolerance",
            status=Status.CONVERGED_WITH_CAVEATS,
            message="Solving the ODEs more exactly moves the predicted distributions by "
            f"{check.mean_change:.2g} on average and {check.max_change:.2g} at most: the model "
            "leans on its solver's errors.",
            advice="Lower model.solver.rtol and model.solver.atol.",
        )


def widening_of(energy_error: float) -> float:
    """By what factor MCLMC may put the draws' width out, on average over all directions.

    For a normal posterior, a relative error b in the variances gives an energy error of at least
    4b³ / (1 + b)²: Robnik, Cohn-Gordon and Seljak (2026), Practical and Scalable Hamiltonian
    Monte Carlo Without the Metropolis Test.
    """
    bias = 0.0
    for _ in range(BIAS_ITERATIONS):
        bias = (energy_error * (1 + bias) ** 2 / 4) ** (1 / 3)
    return math.sqrt(1 + bias)


def _step_bias(error: float, narrowest: float) -> Iterator[Finding]:
    if (factor := max(widening_of(error), 1 / max(narrowest, 0.01))) > MAX_WIDENING:
        grave = factor > GRAVE_WIDENING
        yield Finding(
            code="step_bias",
            status=Status.NOT_CONVERGED if grave else Status.CONVERGED_WITH_CAVEATS,
            message=f"The steps are too long. Their energy error of {error:.2g} may put the draws' "
            f"width out by a factor of {widening_of(error):.3g}, and where the posterior is "
            f"narrowest, they have {narrowest:.0%} of its width.",
            advice="Lower sampler.energy_error, or raise run.burn_in.",
        )


def _transitions(seen: Transitions) -> Iterator[Finding]:
    if seen.energy_error and seen.narrowest:
        yield from _step_bias(fmean(seen.energy_error), fmean(seen.narrowest))
    steps, diverging = seen.steps * len(seen.diverging), sum(seen.diverging)
    if diverging:
        grave, failed = diverging > GRAVE_DIVERGING_SHARE * steps, sum(seen.failed_solves)
        smaller = "Raise sampler.target_acceptance" if seen.n_steps else "Lower sampler.step_size"
        smaller = "Lower sampler.energy_error" if seen.energy_error else smaller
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
