"""Why a job stopped, in its user's terms."""

from torch import Tensor

from bnode.posterior.stores import StoreError
from bnode.solvers import SolverError
from bnode.spec.network.job import JobSpec
from bnode.training.observer import Divergence

# No weight of a healthy chain is this many prior deviations, or units, from zero.
DIVERGED_DEVIATIONS = 10


class JobError(RuntimeError):
    """A failure whose message names the cause and the mend."""


class StepError(RuntimeError):
    """A step that a chain could not take. It was not applied."""

    def __init__(self, chain: int, cause: SolverError | str) -> None:
        self.chain, self.cause = chain, cause
        self.symptom = cause if isinstance(cause, str) else f"the solve in {cause.layer} failed"
        super().__init__(self.symptom)


def describe_divergence(spec: JobSpec, divergence: Divergence) -> str:
    return (
        f"{_name(spec, divergence.chain)} diverged at step {divergence.step}, where "
        f"{divergence.cause}. It went back to step {divergence.back_to} and on with half the step "
        f"size. {spec.sampler.steadying_advice}, to avoid this."
    )


def explain_failed_step(
    spec: JobSpec, step: int, error: StepError, weights: Tensor, halvings: int
) -> JobError:
    """A diverging chain usually shows first as a failed solve, so the weights are checked first."""
    largest = float(weights.abs().max())
    plausible = DIVERGED_DEVIATIONS * max(1.0, spec.prior.scale * spec.sampler.temperature**0.5)
    when = f", though its step size had been halved {halvings} times" if halvings else ""
    if isinstance(error.cause, SolverError) and largest <= plausible:
        cause = (
            f"{_name(spec, error.chain)} failed at step {step}{when}. {error.cause} If the loss "
            f"was rising, the chain is diverging: {spec.sampler.steadying_advice.lower()}."
        )
    else:
        mends = [spec.sampler.steadying_advice]
        mends += ["narrow the prior"] * spec.sampler.with_prior
        mends += ["set data.scale to auto"] * (spec.data.scale == "none")
        cause = (
            f"{_name(spec, error.chain)} diverged at step {step}{when}: {error.symptom}, and the "
            f"largest weight had reached {largest:.3g}. {', or '.join(mends)}."
        )
    return JobError(f"{cause} Any draws up to the last good state are kept.")


def explain_failed_write(step: int, error: StoreError) -> JobError:
    return JobError(
        f"The draw of step {step} could not be stored. {error} The draws before it are kept: "
        "free or repair the store, then resume the job."
    )


def _name(spec: JobSpec, chain: int) -> str:
    return "The chain" if spec.sampler.chains == 1 else f"Chain {chain}"
