"""The `Chains` of MCLMC: a descent by Adam, and then windows of steps with a tuning after each."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from bnode.posterior.report.inputs import ReportInputs
from bnode.posterior.report.schema import Transitions
from bnode.samplers.adaptation.microcanonical import MclmcTuner, Window, width_at
from bnode.samplers.mcmc.mclmc import MclmcState
from bnode.samplers.optimisers import Adam
from bnode.spec.job import BaseSpec
from bnode.spec.sampling import MAX_CHAINS, Mclmc
from bnode.training.chains.chains import Keep, Round
from bnode.training.chains.exact.integrator import Integrator, Walk, noise
from bnode.training.checkpoints import State, prefixed, under
from bnode.training.failures import JobError, StepError
from bnode.training.monitoring.meter import meter_for, readings_of_round
from bnode.training.observer import Columns, Divergence, Observer
from bnode.training.randomness import Stream, stream_seed

# A window is this share of the steps before it, so that tuning fades, but has so many moves.
WINDOW_SHARE, LEAST_WINDOW_MOVES = 0.01, 8


class Tally(NamedTuple):
    """A `Walk`'s totals as they are now, and as they were at two earlier steps."""

    now: Tensor
    last_tuning: Tensor
    burn_in: Tensor
    strides: Tensor
    """From the end of burn-in: the sum of the strides that tunings found, and their number."""


class Target(NamedTuple):
    """What `MclmcChains` need to know of the posterior that they sample."""

    integrator: Integrator
    tensors: list[int]
    """The sizes of the tensors in a position."""
    examples: int
    draws: Callable[[Tensor], Tensor]
    """From the chains' positions to what is stored for them."""
    hidden_bytes: int = 0
    """What its steps use of a GPU within a CUDA graph, where the allocator's counters miss it."""


class MclmcChains:
    """Their steps do not depend on where rounds end, so a job resumes to the same draws."""

    max_round_steps = 8192
    snapshot_steps: int | None = None

    def __init__(
        self,
        spec: BaseSpec,
        target: Target,
        starts: Tensor,
        device: torch.device,
        observer: Observer,
    ) -> None:
        """`starts` are the first weights, shaped [chain, parameter]."""
        self._sampler, self._burn_in = cast(Mclmc, spec.sampler), spec.run.burn_in
        self._target, self._warm_steps = target, spec.timeline.warm_steps
        self.device, self.done, starts = device, 0, starts.to(target.integrator.device)
        seeds = [stream_seed(spec.run.seed, Stream.NOISE, it) >> 1 for it in range(len(starts))]
        self._keys = torch.tensor(seeds, device=starts.device)
        self._tuner = MclmcTuner(self._sampler.energy_error, target.tensors)
        self._tally = Tally(*starts.new_zeros(4, len(starts), 2, dtype=torch.float64))
        direction = torch.nn.functional.normalize(noise(seeds, 2**63, starts), dim=1)
        self._state = MclmcState(starts, direction, starts, self._tally.now[:, 0])
        self._descent, self._tuning = Adam().init(starts), self._tuner.init(self._state)
        self._windows = self._all_windows()
        self._window = next(self._windows)
        self._make_meter = partial(meter_for, device, observer.warn, lambda: target.hidden_bytes)

    def start(self) -> None:
        self._move_to(self._state.position)
        self._meter = self._make_meter()
        if not self._state.log_density.isfinite().all():
            raise JobError("The log density is not finite at the first weights: scale the data.")

    def advance(self, steps: range, keep: Keep) -> Round:
        pieces, warm = [], self.done < self._warm_steps
        # Adam's steps take another time than the rest, so they get rounds of their own.
        while self.done < (min(steps[-1], self._warm_steps) if warm else steps[-1]):
            pieces.append(self._descend() if warm else self._sample(steps[-1], keep))
        return Round(self._columns(torch.cat(pieces, dim=1).double().cpu().numpy()))

    def state_dict(self) -> State:
        state = {"step": torch.tensor(self.done)}
        for name in ("state", "descent", "tuning", "tally"):
            state |= prefixed(name, getattr(self, f"_{name}")._asdict())
        return {name: part.to("cpu", copy=True) for name, part in state.items()}

    def load_state_dict(self, state: State) -> None:
        def loaded(name: str, like: Any) -> Any:
            parts = under(name, state).items()
            return like._replace(**{key: it.to(self._keys.device, copy=True) for key, it in parts})

        self.done, self._meter = int(state["step"]), self._make_meter()
        self._state, self._descent = loaded("state", self._state), loaded("descent", self._descent)
        self._tuning, self._tally = loaded("tuning", self._tuning), loaded("tally", self._tally)
        self._windows = self._all_windows()
        self._window = next(window for window in self._windows if window[-1] > self.done)

    def go_back(self, error: StepError, state: State) -> Divergence:
        raise AssertionError("MCLMC undoes a bad move itself.") from error

    def report_inputs(self, *, final: bool) -> ReportInputs:
        if (moves := (self.done - self._burn_in) * self._sampler.substeps) <= 0:
            return ReportInputs()
        errors, diverged = (self._tally.now - self._tally.burn_in).T.cpu()
        transitions = Transitions(
            steps=moves,
            diverging=diverged.tolist(),
            failed_solves=[0] * len(diverged),
            energy_error=(errors / moves).tolist(),
            narrowest=[
                width_at(total / max(1, count)) for total, count in self._tally.strides.tolist()
            ],
        )
        return ReportInputs(transitions=transitions)

    def _descend(self) -> Tensor:
        """Takes one step's worth of Adam's updates. No chain moves to where it has no density."""
        assert self._sampler.warm_start
        size = self._sampler.warm_start.step_size
        for _ in range(self._sampler.substeps):
            before = self._state
            descent = self._descent._replace(position=before.position)
            self._descent = Adam().step(descent, -before.gradient, size, torch.default_generator)
            self._move_to(self._descent.position)
            sound = (self._state.log_density + self._state.gradient.sum(dim=1)).isfinite()
            pairs = zip(self._state, before, strict=True)
            self._state = MclmcState(
                *(
                    torch.where(sound.view(-1, *[1] * (new.ndim - 1)), new, old)
                    for new, old in pairs
                )
            )
        self.done += 1
        if self.done == self._warm_steps:
            self._tuning = self._tuner.init(self._state)
        value, norm = self._state.log_density, self._state.gradient.norm(dim=1)
        row = value, norm, value * math.nan, value * 0, torch.full_like(value, size)
        return torch.stack(row, dim=1)[:MAX_CHAINS, None]

    def _sample(self, last: int, keep: Keep) -> Tensor:
        """Takes the steps up to the next draw, the next tuning or `last`."""
        steps = range(self.done + 1, min(last, self._window[-1]) + 1)
        steps = steps[: next((at + 1 for at, step in enumerate(steps) if step in keep.steps), None)]
        tuning, tally, substeps = self._tuning, self._tally, self._sampler.substeps
        sampler = self._tuner.sampler(tuning, self._progress(self._window.start - 1))
        walk = Walk(self._state, sampler, tally.now, self._keys)
        metrics = self._target.integrator.advance(walk, steps, substeps)[:MAX_CHAINS]
        self.done = steps[-1]
        if self.done in keep.steps:
            keep.stage(self.done, self._target.draws(self._state.position))
        if self.done == self._burn_in:
            tally.burn_in.copy_(tally.now)
        if self.done == self._window[-1]:
            self._tune()
        sizes = tuning.step_size[:MAX_CHAINS, None, None].expand(-1, len(steps), 1)
        return torch.cat([metrics, sizes], dim=2)

    def _tune(self) -> None:
        tally, moves = self._tally, len(self._window) * self._sampler.substeps
        errors, diverged = (tally.now - tally.last_tuning).T
        window = Window(moves, errors / moves, diverged, self._progress(self.done))
        density = self._target.integrator.density
        self._tuning, stride = self._tuner.after(window, self._tuning, self._state, density)
        if self.done >= self._burn_in:
            tally.strides.add_(torch.stack([stride, torch.ones_like(stride)], dim=1))
        tally.last_tuning.copy_(tally.now)
        self._window = next(self._windows)

    def _progress(self, done: int) -> float:
        return (done - self._warm_steps) / max(1, self._burn_in - self._warm_steps)

    def _move_to(self, positions: Tensor) -> None:
        value, gradient = self._target.integrator.density(positions)
        self._state = MclmcState(positions, self._state.velocity, gradient, value)

    def _all_windows(self) -> Iterator[range]:
        """The steps of each window. One ends with burn-in, and the first after Adam's steps."""
        least, done = math.ceil(LEAST_WINDOW_MOVES / self._sampler.substeps), self._warm_steps
        while True:
            last = done + max(least, int(WINDOW_SHARE * (done - self._warm_steps)))
            last = min(last, self._burn_in) if done < self._burn_in else last
            yield range(done + 1, last + 1)
            done = last

    def _columns(self, table: np.ndarray) -> Columns:
        """From the metrics as the integrator gives them. Time and memory are the whole job's."""
        value, norm, errors, diverged, size = np.moveaxis(table, 2, 0)
        scale = self._sampler.temperature / self._target.examples
        return readings_of_round(self._meter, value.shape) | {
            "loss": -scale * value,
            "grad_norm": scale * norm,
            "energy_error": errors / self._sampler.substeps,
            "diverging": diverged,
            "step_size": size,
        }
