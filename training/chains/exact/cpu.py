"""MCLMC on a small dense network, compiled for the CPU."""

from bnode.models.network.dense.cpu import Workspace, log_density
from bnode.models.network.dense.posterior import DensePosterior
from bnode.solvers.runtime.jit import inner, kernel
from bnode.solvers.runtime.lanes import Floats
from bnode.training.chains.exact.compiled import ChainRows, CompiledIntegrator, Plan, advance_chain
from bnode.training.chains.pool import usable_cores


class CpuIntegrator(CompiledIntegrator[Workspace]):
    def __init__(self, posterior: DensePosterior, chains: int) -> None:
        workspaces = Workspace.several(posterior, min(chains, usable_cores()))
        super().__init__(log_density, _advance, workspaces, chains)


@inner
def _density(work: Workspace, position: Floats, gradient: Floats) -> float:
    return log_density(work, position, gradient)


@kernel
def _advance(work: Workspace, chain: ChainRows, plan: Plan, metrics: Floats, spare: Floats) -> None:
    advance_chain(_density, work, chain, plan, metrics, spare)
