"""How many steps a job takes, and which of them it keeps."""

import math
from collections.abc import Container

from bnode.spec.dataset import Data, DatasetInfo
from bnode.spec.job import JobRequest, Run, RunRequest
from bnode.spec.sampling import Optimiser
from bnode.spec.section import MAX_STEPS, FieldError

DEFAULT_DRAWS = 100


def resolve_run(job: JobRequest, dataset: DatasetInfo, written: Container[str]) -> Run:
    """`written` holds the keys of `run` that came from the user, and not from a preset."""
    request, sizes = job.run, job.data.split_sizes(dataset)
    steps = _total_steps(request, _steps_per_epoch(job.data, sizes["train"]))
    if request.evaluate_every and "validation" not in sizes:
        message = "There is no validation split to score: remove this, or set data.validation."
        raise FieldError("run.evaluate_every", message)
    if isinstance(job.sampler, Optimiser) and "burn_in" not in written and "thin" not in written:
        request = request.model_copy(update={"burn_in": steps - 1, "thin": 1})
    return _keep_draws(request, steps, written)


def _steps_per_epoch(data: Data, training: int) -> int:
    if data.batch_size > training:
        raise FieldError(
            "data.batch_size", f"The training split has {training} examples: use at most that many."
        )
    return training // data.batch_size


def _total_steps(request: RunRequest, steps_per_epoch: int) -> int:
    steps = request.steps or (request.epochs or 0) * steps_per_epoch
    if not steps:
        raise FieldError("run", "Say how long to run: give epochs or steps.")
    if steps > MAX_STEPS:
        raise FieldError("run.epochs", f"This makes more than {MAX_STEPS} steps: use fewer.")
    return steps


def _keep_draws(request: RunRequest, steps: int, written: Container[str]) -> Run:
    """A preset's burn_in and thin give way in a run too short for them. `written` ones do not."""
    burn_in, thin = request.burn_in, request.thin
    needed = thin if thin and "thin" in written else 1
    if burn_in is None or ("burn_in" not in written and burn_in + needed > steps):
        burn_in = steps // 2
    if burn_in >= steps:
        raise FieldError(
            "run.burn_in", f"No draw would be kept: make this less than the run's {steps} steps."
        )
    if thin is None or ("thin" not in written and burn_in + thin > steps):
        thin = math.ceil((steps - burn_in) / DEFAULT_DRAWS)
    if burn_in + thin > steps:
        raise FieldError(
            "run.thin",
            f"No draw would be kept: make this at most the {steps - burn_in} steps after burn-in.",
        )
    return Run.model_validate(dict(request) | {"steps": steps, "burn_in": burn_in, "thin": thin})
