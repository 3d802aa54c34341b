"""Why a job stopped, in its user's terms."""

from torch import Tensor

from bnode.solvers import SolverError
from bnode.spec.job import JobSpec

# No weight of a healthy chain is this many prior deviations, or units, from zero.
DIVERGED_DEVIATIONS = 10


class JobError(RuntimeError):
    """A failure whose message names the cause and the mend."""


def explain_failed_step(spec: JobSpec, step: int, weights: Tensor, error: Exception) -> JobError:
    """A diverging chain usually shows first as a failed solve, so the weights are checked first."""
    largest = float(weights.abs().max())
    plausible = DIVERGED_DEVIATIONS * max(1.0, spec.prior.scale * spec.sampler.temperature**0.5)
    if isinstance(error, SolverError) and largest <= plausible:
        cause = (
            f"Step {step} failed. {error} If the loss was rising, the chain is diverging: lower "
            "sampler.step_size."
        )
    else:
        mends = ["Lower sampler.step_size"]
        mends += ["narrow the prior"] * spec.sampler.with_prior
        mends += ["set data.scale to auto"] * (spec.data.scale == "none")
        symptom = f"the solve in {error.layer} failed" if isinstance(error, SolverError) else error
        cause = (
            f"The chain diverged at step {step}: {symptom}, and the largest weight had reached "
            f"{largest:.3g}. {', or '.join(mends)}."
        )
    return JobError(f"{cause} That step was not applied, and any draws before it are kept.")


def explain_failed_write(step: int, error: OSError) -> JobError:
    return JobError(
        f"The draw of step {step} could not be stored: {error.strerror or error}. Free or repair "
        "the disk, or keep fewer draws with run.thin. The draws before it are kept."
    )
