"""What the chains of a dynamics job have in common, whichever their sampler."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from enum import IntEnum

import numpy as np
from numpy.random import Generator

from bnode.solvers.dynamics.program import Floats
from bnode.spec.dynamics.job import SeriesSpec
from bnode.tasks.dynamics.starting.modes import Modes
from bnode.tasks.dynamics.target import DynamicsModel

Metrics = dict[str, float]
Arrays = dict[str, Floats]

# The metrics that are added up over the steps after burn-in, for the report.
TOTALS = ("diverging", "failed_solves", "acceptance_rate", "n_steps", "reached_max_depth")


class Stream(IntEnum):
    WARM_START = 0
    STEPS = 1


def generator_of(spec: SeriesSpec, chain: int, stream: Stream, step: int = 0) -> Generator:
    """Each step has a generator of its own, so a checkpoint needs to hold none."""
    key = chain, stream, step
    return np.random.default_rng(np.random.SeedSequence(spec.run.seed, spawn_key=key))


class Chain(ABC):
    def __init__(self, target: DynamicsModel, number: int, modes: Modes | None) -> None:
        self.target, self.number, self.modes = target, number, modes
        self.totals = dict.fromkeys(TOTALS, 0.0)
        self.visits = np.zeros(len(modes or ()))
        """How many of its draws lie in each mode."""
        self._kept_steps = target.spec.kept_steps

    @property
    @abstractmethod
    def position(self) -> Floats: ...

    @abstractmethod
    def begin(self, position: Floats) -> None: ...

    @abstractmethod
    def _move(self, step: int, generator: Generator) -> tuple[float, Floats, Metrics]:
        """Gives a log density, its gradient, and the sampler's own metrics."""

    @abstractmethod
    def _state(self) -> Arrays: ...

    @abstractmethod
    def _set_state(self, state: Arrays) -> None: ...

    def _observe(self, step: int, draw: int | None) -> None:
        """Called after each step, with the number of its draw if it gives one."""
        if draw is not None and self.modes:
            self.visits[self.modes.log_claims(self.position).argmax()] += 1

    def step(self, step: int) -> Metrics:
        tally, count = self.target.problem.tally, self.target.observations
        tally.fill(0)
        generator = generator_of(self.target.spec, self.number, Stream.STEPS, step)
        density, gradient, metrics = self._move(step, generator)
        solves, calls, rejected, failed, *_ = tally[0].item()
        metrics |= {
            "loss": -density / count,
            "grad_norm": float(gradient @ gradient) ** 0.5 / count,
            "nfe": calls / solves,
            "rejected_steps": rejected / solves,
            "failed_solves": failed,
        }
        if step > self.target.spec.run.burn_in:
            for name in TOTALS:
                self.totals[name] += metrics.get(name, 0)
        draw = bisect_left(self._kept_steps, step)
        is_kept = draw < len(self._kept_steps) and self._kept_steps[draw] == step
        self._observe(step, draw if is_kept else None)
        return metrics

    def snapshot(self) -> Arrays:
        return self._state() | {
            "totals": np.array(list(self.totals.values())),
            "visits": self.visits,
        }

    def restore(self, snapshot: Arrays) -> None:
        self._set_state(snapshot)
        self.totals = dict(zip(TOTALS, snapshot["totals"].tolist(), strict=True))
        self.visits = snapshot.get("visits", self.visits)
