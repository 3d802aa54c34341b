"""Chains that each run on a thread of the CPU, and meet at the same step after each round.

They run side by side as far as their densities release Python's lock, as compiled ones do.
"""

import os
import time
from collections.abc import Callable, Container, Iterable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.random import Generator

from bnode.models.model import Model
from bnode.posterior.report.inputs import ReportInputs, StoppedError
from bnode.samplers.sampler import Floats, Sampler
from bnode.training.chains.chains import Keep, Round
from bnode.training.checkpoints import State, flatten, prefixed, under, unflatten
from bnode.training.failures import DivergedError, FailedSolveError, StepError
from bnode.training.monitoring.meter import resident_bytes
from bnode.training.observer import Columns, Divergence

POLL_SECONDS = 0.2
MAX_ROUND_STEPS = 1024

Item = TypeVar("Item")
Result = TypeVar("Result")
Metrics = dict[str, float]


class Purpose(IntEnum):
    """What a chain wants random numbers for. Each purpose has a stream of its own."""

    START = 0
    STEPS = 1


def generator_of(seed: int, chain: int, purpose: Purpose, step: int = 0) -> Generator:
    """Each step has a generator of its own, so a checkpoint needs to hold none."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(chain, purpose, step)))


class Chain:
    """One sampler on one model. The sampler's state has a `log_density` and its `gradient`."""

    state: Any

    def __init__(
        self,
        model: Model[Floats, None, Generator],
        sampler: Sampler[Floats, Any, Generator, Any, Any],
        seed: int,
        number: int,
        observations: int = 1,
    ) -> None:
        """The metrics `loss` and `grad_norm` are divided by the number of `observations`."""
        self.model, self.sampler, self.number = model, sampler, number
        self._seed, self._observations = seed, observations
        self.density: Any = partial(model.value_and_grad, batch=None)

    def generator(self, purpose: Purpose, step: int = 0) -> Generator:
        return generator_of(self._seed, self.number, purpose, step)

    def start(self, position: Floats) -> None:
        self.state = self.sampler.init(position, self.density, self.generator(Purpose.STEPS))

    def step(self, step: int) -> Metrics:
        generator = self.generator(Purpose.STEPS, step)
        self.state, info = self.sampler.step(self.state, self.density, generator)
        loss, gradient, count = -self.state.log_density, self.state.gradient, self._observations
        metrics = {"loss": loss / count, "grad_norm": float(gradient @ gradient) ** 0.5 / count}
        return dict(info._asdict()) | metrics

    def state_dict(self) -> State:
        return flatten(self.state)

    def load_state_dict(self, state: State) -> None:
        self.start(state["position"].numpy().copy())
        self.state = unflatten(self.state, state)


class Walk(NamedTuple):
    """What one chain did in a round. If a step failed, it holds the steps before that one."""

    metrics: list[Metrics]
    draws: dict[int, Floats]
    failure: Exception | None


class Threads:
    """A thread for each chain, or for each core if those are fewer."""

    def __init__(self, chains: int, should_stop: Callable[[], bool]) -> None:
        self.threads, self._should_stop, self._failed = (
            min(chains, usable_cores()),
            should_stop,
            False,
        )

    def each(self, work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Does the work on the threads. The first failure ends the rest at their `check`."""
        threads = ThreadPoolExecutor(self.threads, "chain")
        try:
            pending = set(futures := [threads.submit(work, item) for item in items])
            while pending:
                done, pending = wait(pending, POLL_SECONDS, FIRST_EXCEPTION)
                for future in done:
                    future.result()
                self._should_stop()  # Asking is what shows that the job has not hung.
            return [future.result() for future in futures]
        except BaseException:
            self._failed = True
            raise
        finally:
            threads.shutdown(cancel_futures=True)

    def check(self) -> None:
        """For long work to call now and then. It raises a StoppedError if that is to end."""
        if self._failed or self._should_stop():
            raise StoppedError


class ChainPool(Threads):
    """`Chains` whose samplers reject a bad move themselves, so that none ever has to go back."""

    device = torch.device("cpu")
    max_round_steps = MAX_ROUND_STEPS
    snapshot_steps: int | None = None

    def __init__(self, chains: Sequence[Chain], should_stop: Callable[[], bool]) -> None:
        super().__init__(len(chains), should_stop)
        self.chains = chains
        self.done = self._last_round_steps = 0

    def start(self) -> None:
        self.each(lambda it: it.start(it.model.init(it.generator(Purpose.START))), self.chains)

    def advance(self, steps: range, keep: Keep) -> Round:
        # Rounds grow slowly, since one quick step does not show that the next will be quick.
        steps, started = steps[: max(1, 2 * self._last_round_steps)], time.perf_counter()
        walks = self.each(partial(_walk, steps, keep.steps), self.chains)
        shortest = min(walks, key=lambda walk: len(walk.metrics))
        for step in shortest.draws:
            keep.stage(step, [torch.from_numpy(walk.draws[step]) for walk in walks])
        self._last_round_steps = taken = len(shortest.metrics)
        self.done += taken
        rows = [walk.metrics[:taken] for walk in walks]
        return Round(_columns(rows, time.perf_counter() - started), shortest.failure)

    def state_dict(self) -> State:
        state = {"step": torch.tensor(self.done)}
        for chain in self.chains:
            state |= prefixed(chain.number, chain.state_dict())
        return state

    def load_state_dict(self, state: State) -> None:
        self.done = int(state["step"])
        self.each(lambda chain: chain.load_state_dict(under(chain.number, state)), self.chains)

    def go_back(self, error: StepError, state: State) -> Divergence:
        kind = DivergedError if isinstance(error.cause, str) else FailedSolveError
        raise kind(f"Chain {error.chain} failed at step {self.done + 1}: {error}.") from error

    def report_inputs(self, *, final: bool) -> ReportInputs:
        return ReportInputs()


def usable_cores() -> int:
    """A server with several CPU slots gives each job its share of the cores by this variable."""
    share = os.environ.get("OMP_NUM_THREADS", "")
    return (share.isdecimal() and int(share)) or len(os.sched_getaffinity(0))


def _walk(steps: range, kept: Container[int], chain: Chain) -> Walk:
    metrics, draws = list[Metrics](), dict[int, Floats]()
    try:
        for step in steps:
            measured = chain.step(step)
            if step in kept:
                draws[step] = chain.model.draw(chain.state.position)
            metrics.append(measured)
    except Exception as failure:
        return Walk(metrics, draws, failure)
    return Walk(metrics, draws, None)


def _columns(rows: list[list[Metrics]], seconds: float) -> Columns:
    """From each chain's metrics at each step. Time and memory are those of the whole job."""
    if not (taken := len(rows[0])):
        return {}
    columns = {
        name: np.array([[row[name] for row in chain] for chain in rows], np.float64)
        for name in rows[0][0]
    }
    shared = {"step_seconds": seconds / taken, "host_rss_bytes": resident_bytes()}
    return columns | {name: np.full_like(columns["loss"], it) for name, it in shared.items()}
