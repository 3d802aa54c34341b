"""Chooses how a network's exact gradient is worked out, and builds the chains that follow it."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from bnode.data.arrays import Examples
from bnode.models.network.dense.posterior import DensePosterior
from bnode.models.network.model import NetworkModel
from bnode.posterior.report.inputs import Check, stop_check
from bnode.samplers.sampler import Density, Floats
from bnode.spec.network.job import Settings
from bnode.spec.sampling import Mclmc
from bnode.training.chains.chains import Chains
from bnode.training.chains.exact.chains import MclmcChains, Target
from bnode.training.chains.exact.cuda import CudaIntegrator
from bnode.training.chains.exact.integrator import ExactDensity, Integrator, PlainIntegrator
from bnode.training.chains.exact.nuts import FlatNetwork, NutsChain, NutsChains
from bnode.training.failures import JobError
from bnode.training.observer import Observer


def exact_chains(
    settings: Settings, model: NetworkModel, starts: Tensor, train: Examples, observer: Observer
) -> Chains:
    """Those of MCLMC or NUTS. `starts` are their first weights, shaped [chain, parameter]."""
    build = _mclmc_chains if isinstance(settings.sampler, Mclmc) else _nuts_chains
    return build(settings, model, starts, train, observer)


def _mclmc_chains(
    settings: Settings, model: NetworkModel, starts: Tensor, train: Examples, observer: Observer
) -> MclmcChains:
    if starts.shape[1] < 2:
        raise JobError("mclmc needs at least two parameters to move among: use nuts for one.")
    integrator = choose_integrator(settings, model, train, observer)
    tensors = list(map(len, model.prior.tensors))
    target = Target(integrator, tensors, len(train.labels), _with_buffers(model))
    return MclmcChains(settings, target, starts, model.device, observer)


def _nuts_chains(
    settings: Settings, model: NetworkModel, starts: Tensor, train: Examples, observer: Observer
) -> NutsChains:
    densities, check = list[Density](), stop_check(observer.should_stop)
    if model.program:
        from bnode.models.network.dense.cpu import Workspace, evaluate

        workspaces = Workspace.several(DensePosterior.of(model, train, 1.0), len(starts))
        densities += [partial(_checked, check, partial(evaluate, work)) for work in workspaces]
    else:
        plain = (_plain_density(settings, model.copy(), train, observer) for _ in starts)
        densities += [partial(_through_torch, density, model.position) for density in plain]
    chains = [
        NutsChain(settings, FlatNetwork(model, density, starts[number]), number, len(train.labels))
        for number, density in enumerate(densities)
    ]
    return NutsChains(chains, observer.should_stop)


def choose_integrator(
    settings: Settings, model: NetworkModel, train: Examples, observer: Observer
) -> Integrator:
    sampler, device = settings.sampler, model.device
    if model.program is None:
        return PlainIntegrator(_plain_density(settings, model, train, observer), device)
    posterior = DensePosterior.of(model, train, sampler.temperature)
    if on_gpu := CudaIntegrator.of(posterior, sampler.chains, device):
        return on_gpu
    if device.type == "cuda":
        observer.warn("The chains run on the CPU, as the network is too wide for the GPU's kernel.")
    from bnode.training.chains.exact.cpu import CpuIntegrator  # Numba takes a second to import.

    return CpuIntegrator(posterior, sampler.chains)


def _plain_density(
    settings: Settings, model: NetworkModel, train: Examples, observer: Observer
) -> ExactDensity:
    piece = model.traits.plan_gradients(
        settings.data, len(train.labels), tuned=False
    ).piece_examples
    check = stop_check(observer.should_stop)
    return ExactDensity(model, train, piece, settings.sampler.temperature, check)


def _checked(check: Check, density: Density, position: Floats) -> tuple[float, Floats]:
    check()
    return density(position)


def _through_torch(density: ExactDensity, like: Tensor, position: Floats) -> tuple[float, Floats]:
    (value,), (gradient,) = density(torch.from_numpy(position).to(like)[None])
    return float(value.nan_to_num(-math.inf, neginf=-math.inf)), gradient.double().cpu().numpy()


def _with_buffers(model: NetworkModel) -> Callable[[Tensor], Tensor]:
    if not model.buffers.shapes():
        return lambda positions: positions
    return lambda positions: torch.stack([model.draw(position) for position in positions])
