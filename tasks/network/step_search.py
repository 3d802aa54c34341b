"""A step size for a job that adds no noise and names none, from short runs at several sizes."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
import torch

from bnode.data.splits import Splits
from bnode.solvers import SolverError
from bnode.spec.network.job import JobSpec
from bnode.training.chains.graph import GraphChains
from bnode.training.chains.launchers import EagerLauncher
from bnode.training.failures import JobError, StepError, explain_failed_step
from bnode.training.randomness import first_network

TRIAL_STEPS = 40
RUNG_FACTOR = 3
LOWEST_RUNG, HIGHEST_RUNG = -20, 2
# A rung must beat its neighbour by a share of that one's progress, and by some nats, or noise would
# decide.
CLEAR_SHARE, CLEAR_NATS = 0.05, 0.02
# A loss that ever rose by this many times the first came close to diverging.
SPIKE = 2
# The loss gets steeper as the network fits.
SAFETY = 0.3


def find_step_size(
    spec: JobSpec, splits: Splits, device: torch.device, should_stop: Callable[[], bool]
) -> JobSpec:
    """The spec with a fraction of the size that lowers the loss fastest. As it was, if stopped."""

    @cache
    def loss_at(rung: int) -> float:
        if should_stop():
            return math.inf
        return _trial(spec, _size(spec, rung), splits, device, should_stop)

    def beats(rung: int, other: int) -> bool:
        return loss_at(rung) < loss_at(other) - CLEAR_SHARE * abs(loss_at(other)) - CLEAR_NATS

    rung = 0
    while rung > LOWEST_RUNG and (loss_at(rung) == math.inf or beats(rung - 1, rung)):
        rung -= 1
    while rung < HIGHEST_RUNG and beats(rung + 1, rung):
        rung += 1
    if should_stop():
        return spec
    if loss_at(rung) == math.inf:
        raise JobError(
            f"No step size down to {_size(spec, rung):.1g} kept the loss from rising. Set "
            "sampler.step_size to see what fails, and check the data's scale and the prior."
        )
    size = float(f"{SAFETY * _size(spec, rung):.1g}")
    return spec.model_copy(update={"sampler": spec.sampler.with_step_size(size)})


def _size(spec: JobSpec, rung: int) -> float:
    return spec.sampler.usual_step_size * math.pow(RUNG_FACTOR, rung)


def _trial(
    spec: JobSpec,
    size: float,
    splits: Splits,
    device: torch.device,
    should_stop: Callable[[], bool],
) -> float:
    """The mean loss of the second half, less the first. Infinite if it is unstable."""
    plain = spec.sampler.model_copy(update={"step_size": size, "chains": 1, "warm_start": None})
    run = spec.run.model_copy(update={"steps": TRIAL_STEPS})
    spec = spec.model_copy(update={"sampler": plain, "run": run})
    lockstep = GraphChains(spec, [first_network(spec, splits, 0).to(device)], splits.train)
    launcher, losses = EagerLauncher(lockstep), list[float]()
    for step in range(1, TRIAL_STEPS + 1):
        lockstep.begin_round(range(step, step + 1))
        try:
            launcher.launch()
            losses.extend(lockstep.end_round()["loss"][0])
            launcher.settle(lockstep.done - step + 1)
        except StepError as error:
            if step == 1 and isinstance(error.cause, SolverError):
                raise explain_failed_step(spec, step, error, lockstep.positions[0], 0) from error
            return math.inf
        if losses[-1] - losses[0] > SPIKE * max(1.0, abs(losses[0])) or should_stop():
            return math.inf
    return float(np.mean(losses[TRIAL_STEPS // 2 :]) - losses[0])
