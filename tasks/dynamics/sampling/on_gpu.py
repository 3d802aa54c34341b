"""A dynamics job's MCLMC on a GPU: the sampler's plain statement, replayed as a CUDA graph."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from bnode.models.dynamics.cuda.density import CudaDensity
from bnode.models.dynamics.model import DynamicsModel
from bnode.samplers.mcmc.mclmc import MCLMC, MclmcState
from bnode.solvers.runtime.cuda import load_kernels
from bnode.solvers.runtime.headers import WARP, sources_around
from bnode.tasks.dynamics.sampling.integrators import Counts
from bnode.training.chains.exact.adjusted import METRICS
from bnode.training.chains.exact.integrator import Walk
from bnode.training.chains.streams import capture


@dataclass(frozen=True)
class KickProgram:
    def sources(self) -> dict[str, str]:
        return sources_around(Path(__file__).with_name("kick.cu"), "")


class FusedMclmc(MCLMC):
    """Its kick is one launch in place of three dozen, which would take half as long as a solve."""

    def _kick(self, velocity: Tensor, gradient: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
        (chains, count), kernels = velocity.shape, load_kernels(KickProgram(), velocity.device)
        given = (it.contiguous() for it in (velocity, gradient, self.scales, size))
        turned, gained = velocity.new_empty(chains, count), velocity.new_empty(chains)
        kernels.launch("kick", (chains, 1), WARP, count, *given, turned, gained)
        return turned, gained


class GpuIntegrator:
    """All chains move together. A step's noise follows from the seed and the step's number."""

    counts: Counts

    def __init__(self, model: DynamicsModel, chains: int, device: torch.device) -> None:
        self.device, self._burn_in = device, model.spec.run.burn_in
        self._density = CudaDensity(model.problem, chains, device)
        self._generator = torch.Generator(device)
        self.hidden_bytes = self._density.likelihood.scratch_bytes
        # A graph reads and writes the same tensors at every replay, so a walk is copied into these.
        zeros = partial(torch.zeros, chains, dtype=torch.float64, device=device)
        size = model.layout.size
        self._state = MclmcState(zeros(size), zeros(size), zeros(size), zeros())
        self._tuned, self._metrics = (zeros(), zeros(), zeros(size)), zeros(METRICS)
        self._recorded: tuple[object, Callable[[], None]] | None = None
        # The kernels have to be loaded before any capture.
        FusedMclmc(*self._tuned).step(self._state, self._density, torch.zeros_like)

    def density(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        return self._density(positions)

    def advance(self, walk: Walk, steps: range, substeps: int) -> Tensor:
        take_step = self._step_for(walk.sampler.energy_error, substeps, steps[0] > self._burn_in)
        given = *walk.state, *walk.sampler.tensors
        for held, tensor in zip((*self._state, *self._tuned), given, strict=True):
            held.copy_(tensor)
        self._density.likelihood.counts.zero_()
        key, rows = int(walk.keys[0]), []
        for step in steps:
            self._generator.manual_seed(int(np.random.default_rng([key, step]).integers(2**63)))
            take_step()
            walk.totals.add_(self._metrics[:, 2:4])
            rows.append(self._metrics.clone())
        for tensor, held in zip(walk.state, self._state, strict=True):
            tensor.copy_(held)
        metrics = torch.stack(rows, dim=1)
        self.counts = Counts(
            metrics[..., -1].sum(dim=1), *self._density.likelihood.counts.T.clone()
        )
        return metrics

    def _step_for(self, energy_error: float, substeps: int, adjusted: bool) -> Callable[[], None]:
        if not self._recorded or self._recorded[0] != (energy_error, substeps, adjusted):
            self._recorded = None  # Freed first, so that two graphs never hold memory at once.
            step = partial(self._step, FusedMclmc(*self._tuned, energy_error), substeps, adjusted)
            graph = capture(step, self.device, [self._generator])
            self._recorded = (energy_error, substeps, adjusted), graph.replay
        return self._recorded[1]

    def _step(self, sampler: MCLMC, substeps: int, adjusted: bool) -> None:
        state = self._state
        if adjusted:
            uniform = state.position.new_empty(2, len(state.position)).uniform_(
                generator=self._generator
            )
            noise = self._noise(state.velocity)
            state, passed, info = sampler.adjusted_step(
                state, self._density, substeps, uniform, noise
            )
            sums = torch.stack(info, dim=1)
        else:
            passed = torch.full_like(state.log_density, math.nan)
            sums = torch.zeros_like(self._metrics[:, :2])
            for _ in range(substeps):
                state, info = sampler.step(state, self._density, self._noise)
                sums += torch.stack(info, dim=1)
        row = state.log_density, state.gradient.norm(dim=1), sums, passed
        self._metrics.copy_(torch.column_stack(row))
        for held, moved in zip(self._state, state, strict=True):
            held.copy_(moved)

    def _noise(self, like: Tensor) -> Tensor:
        return like.new_empty(like.shape).normal_(generator=self._generator)
