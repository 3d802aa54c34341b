"""A step size for a job that adds no noise and names none, from short runs at several sizes."""

import math
from functools import cache
from typing import TypeVar, cast

import numpy as np

from bnode.data.arrays import Examples
from bnode.models.network.model import NetworkModel
from bnode.posterior.report.inputs import Check
from bnode.solvers import SolverError
from bnode.spec.network.job import Settings
from bnode.spec.sampling import Sampler
from bnode.training.chains.group import ChainGroup
from bnode.training.chains.launchers import EagerLauncher
from bnode.training.failures import DivergedError, StepError
from bnode.training.tuning.plan import SamplingPlan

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

AnySettings = TypeVar("AnySettings", bound=Settings)


def with_step_size(
    settings: AnySettings, model: NetworkModel, train: Examples, check: Check
) -> AnySettings:
    """The settings with a fraction of the size that lowers the loss fastest, if they need one."""
    sampler = cast(Sampler, settings.sampler)  # No other lacks a step size.
    if sampler.is_tuned or not sampler.lacks_step_size:
        return settings
    short = settings.run.model_copy(update={"steps": TRIAL_STEPS})

    def size_at(rung: int) -> float:
        return sampler.usual_step_size * math.pow(RUNG_FACTOR, rung)

    @cache
    def loss_at(rung: int) -> float:
        plain = {"step_size": size_at(rung), "chains": 1, "warm_start": None}
        trial = settings.model_copy(
            update={"sampler": sampler.model_copy(update=plain), "run": short}
        )
        plan = SamplingPlan(trial, model, len(train.labels))
        return _trial(ChainGroup(plan, [model.copy()], train), check)

    def beats(rung: int, other: int) -> bool:
        return loss_at(rung) < loss_at(other) - CLEAR_SHARE * abs(loss_at(other)) - CLEAR_NATS

    rung = 0
    while rung > LOWEST_RUNG and (loss_at(rung) == math.inf or beats(rung - 1, rung)):
        rung -= 1
    while rung < HIGHEST_RUNG and beats(rung + 1, rung):
        rung += 1
    if loss_at(rung) == math.inf:
        raise DivergedError(
            f"No step size down to {size_at(rung):.1g} kept the loss from rising. Set "
            "sampler.step_size to see what fails, and check the data's scale and the prior."
        )
    size = float(f"{SAFETY * size_at(rung):.1g}")
    return settings.model_copy(update={"sampler": sampler.with_step_size(size)})


def _trial(group: ChainGroup, check: Check) -> float:
    """The mean loss of the second half, less the first loss. Infinite if it is unstable."""
    launcher, losses = EagerLauncher(group), list[float]()
    for step in range(1, TRIAL_STEPS + 1):
        check()
        group.begin_round(range(step, step + 1))
        try:
            launcher.launch()
            losses.extend(group.end_round()["loss"][0])
            launcher.settle(group.done - step + 1)
        except StepError as error:
            if step == 1 and isinstance(error.cause, SolverError):
                raise group.plan.explain(error, step, group.positions[0], 0) from error
            return math.inf
        if losses[-1] - losses[0] > SPIKE * max(1.0, abs(losses[0])):
            return math.inf
    return float(np.mean(losses[TRIAL_STEPS // 2 :]) - losses[0])
