"""Whole chains of MCLMC on a small dense network, all within one CUDA kernel."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from bnode.models.network.dense.cuda import SOURCES, DenseLayout
from bnode.models.network.dense.posterior import DensePosterior
from bnode.models.network.dense.program import Kind
from bnode.samplers.mcmc.mclmc import DIVERGENT_ERROR, MCLMC, OUTER_KICK, MclmcState, error_limit
from bnode.solvers.runtime.cuda import device_unsupported_reason, load_kernels, max_shared_bytes
from bnode.solvers.runtime.headers import WARP, ceil_div, declare, read_sources, sources_around
from bnode.spec.network.dense import MAX_CUDA_COST
from bnode.training.chains.exact.integrator import Walk

KERNEL = Path(__file__).parents[1] / "kernels" / "mclmc.cu"
# With more, a thread would have too few registers for its example's tape.
MOST_WARPS = 8
# A multiprocessor runs this many warps at full speed, so fewer tiles would not be done sooner.
LEAST_TILES_OF_A_BLOCK = 4


@dataclass(frozen=True)
class MclmcProgram:
    layout: DenseLayout

    @classmethod
    def fitting(cls, posterior: DensePosterior, shared_bytes: int) -> "MclmcProgram | None":
        """The one with the most warps that fits in so much shared memory, if any does."""
        operations = posterior.program.operations
        if sum(it.width * it.inputs for it in operations if it.kind is Kind.AFFINE) > MAX_CUDA_COST:
            return None
        programs = (cls(DenseLayout.of(posterior, warps)) for warps in range(MOST_WARPS, 0, -1))
        return next((it for it in programs if it.shared_bytes <= shared_bytes), None)

    @property
    def shared_bytes(self) -> int:
        """At least the size of the struct `Walker`."""
        return self.layout.shared_bytes + 16 * self.layout.parameters + 8 * self.layout.warps + 32

    def sources(self) -> dict[str, str]:
        limits = {"OUTER_KICK": OUTER_KICK, "DIVERGENT_ERROR": DIVERGENT_ERROR}
        constants = f"{self.layout.constants()}\n{declare({}, limits)}"
        return read_sources(SOURCES, "") | sources_around(KERNEL, constants)


class CudaIntegrator:
    """Where the GPU has room, each chain is spread over several multiprocessors."""

    def __init__(
        self, program: MclmcProgram, posterior: DensePosterior, chains: int, device: torch.device
    ) -> None:
        self.device, self._program, self._kernels = device, program, load_kernels(program, device)
        self._threads, examples = program.layout.warps * WARP, len(posterior.table)
        processors = torch.cuda.get_device_properties(device).multi_processor_count
        tiles, most = ceil_div(examples, WARP), min(WARP, max(1, processors // chains))
        blocks = ceil_div(tiles, max(LEAST_TILES_OF_A_BLOCK, ceil_div(tiles, most)))
        self._grid, exchanges = (chains, blocks), 2 * chains * blocks * (blocks > 1)
        self._arrivals = torch.zeros(chains, dtype=torch.int32, device=device)
        problem = (
            *program.layout.tables(posterior, device),
            torch.empty(exchanges, posterior.size, device=device),
            torch.empty(exchanges, dtype=torch.float64, device=device),
            self._arrivals,
        )
        self._problem = problem, examples, float(posterior.temperature)

    @classmethod
    def of(
        cls, posterior: DensePosterior, chains: int, device: torch.device
    ) -> "CudaIntegrator | None":
        """None if the device cannot run the kernel, or cannot hold the network."""
        if device_unsupported_reason(device):
            return None
        program = MclmcProgram.fitting(posterior, max_shared_bytes(device))
        return cls(program, posterior, chains, device) if program else None

    def density(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        # With no moves to take, the kernel leaves the rest of a walk as it finds it.
        values = positions.new_empty(len(positions), dtype=torch.float64)
        gradients, totals = torch.empty_like(positions), values.new_empty(len(values), 2)
        state = MclmcState(positions, positions, gradients, values)
        unread = MCLMC(positions, positions, positions)
        self.advance(Walk(state, unread, totals, totals), range(1, 2), substeps=0)
        return values, gradients

    def advance(self, walk: Walk, steps: range, substeps: int) -> Tensor:
        metrics = walk.state.position.new_empty(self._grid[0], len(steps), 4)
        chains = *walk.state, *walk.sampler.tensors, walk.totals, walk.keys
        limit = error_limit(walk.state.position.shape[1], walk.sampler.energy_error)
        self._arrivals.zero_()
        self._kernels.launch(
            "advance",
            self._grid,
            self._threads,
            *(*self._problem, chains, steps.start - 1, len(steps), substeps, limit, metrics),
            shared=self._program.shared_bytes,
            together=self._grid[1] > 1,
        )
        return metrics
