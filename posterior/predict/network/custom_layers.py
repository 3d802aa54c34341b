"""Checks that a network with custom layers predicts, from a stored draw, as it did when sampled."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, cast

import torch
from numpy.typing import NDArray
from torch import Tensor

from bnode.models.network.buffers import Buffers
from bnode.models.network.model import NetworkModel, seeded_globally
from bnode.models.network.network import Network
from bnode.posterior.storage.manifest import Manifest
from bnode.solvers import SolverError
from bnode.spec.network.estimate import traits_of
from bnode.spec.network.job import JobSpec, on_any_engine


@torch.no_grad()
def is_rebuilt_by_a_draw(network: Network, rebuilt: Network, inputs: Tensor) -> bool:
    """Whether `rebuilt`, which has another seed, predicts alike once given what a draw holds."""
    for ours, theirs in zip(rebuilt.parameters(), network.parameters(), strict=True):
        ours.copy_(theirs)
    Buffers(rebuilt.layers, "layers").load(
        {name: it.float() for name, it in Buffers(network.layers, "layers").tensors().items()}
    )
    return agree(*(_outputs(each, inputs, training=False) for each in (network, rebuilt)))


@torch.no_grad()
def mode_dependent_places(model: NetworkModel, inputs: NDArray[Any]) -> Sequence[str]:
    """Where the custom layers stand, if the outputs are random or differ in training mode."""
    if not (places := model.traits.custom_places):
        return []
    batch = torch.tensor(inputs, device=model.device)
    with model.predicting(), seeded_globally(model.device, 0):
        predicted = model.outputs(batch)
    with seeded_globally(model.device, 1):
        return [] if agree(predicted, model.outputs(batch)) else places


@torch.no_grad()
def lost_buffer_warnings(spec: JobSpec, manifest: Manifest) -> Iterator[str]:
    """For draws that were stored without buffers, if those are random or change while sampling."""
    if manifest.buffers or not traits_of(spec.model, manifest.input_shape).custom_places:
        return
    described = manifest.input_shape, manifest.scaling, manifest.target_scaling
    fresh, used = (Network.of_job(on_any_engine(spec), *described, seed) for seed in (0, 1))
    if not (expected := Buffers(fresh.layers, "layers").tensors()):
        return
    inputs = torch.linspace(*manifest.input_range, 2 * torch.Size(manifest.input_shape).numel())
    with contextlib.suppress(SolverError):
        _outputs(used, inputs.view(2, *manifest.input_shape), training=True)
    found = Buffers(used.layers, "layers").tensors()
    if lost := [name for name, buffer in expected.items() if not torch.equal(buffer, found[name])]:
        yield (
            f"These draws were stored without the buffers {', '.join(lost)}, so their predictions "
            "are not those of the model that was sampled. Submit the job again."
        )


def _outputs(network: Network, inputs: Tensor, *, training: bool) -> Tensor:
    """With the global generators seeded, as a custom layer may use them, and then put back."""
    mode = network.training
    try:
        with seeded_globally(inputs.device, 0):
            return cast(Tensor, network.train(training)(inputs))
    finally:
        network.train(mode)


def agree(ours: Tensor, theirs: Tensor) -> bool:
    """To well within what a solver's tolerance or a GPU's rounding could change."""
    ours, theirs = ours.nan_to_num(0, 0, 0), theirs.nan_to_num(0, 0, 0)
    return bool((ours - theirs).norm() <= 1e-3 * ours.norm())
