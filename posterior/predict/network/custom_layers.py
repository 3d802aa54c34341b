"""Checks that a network with custom layers predicts, from a stored draw, as it did when sampled."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor

from bnode.data.arrays import Inputs
from bnode.models.network.buffers import Buffers
from bnode.models.network.network import Network
from bnode.posterior.storage.manifest import Manifest
from bnode.solvers import SolverError
from bnode.spec.dataset import Shape
from bnode.spec.network.job import JobSpec
from bnode.spec.network.layers import CustomLayer


def custom_places(spec: JobSpec, input_shape: Shape) -> list[str]:
    """Where the spec has custom layers, such as `model.layers[2]`."""
    return [it.place for it in spec.model.trace(input_shape) if isinstance(it.layer, CustomLayer)]


@torch.no_grad()
def is_rebuilt_by_a_draw(network: Network, rebuilt: Network, inputs: Tensor) -> bool:
    """Whether `rebuilt`, which has another seed, predicts alike once given what a draw holds."""
    for ours, theirs in zip(rebuilt.parameters(), network.parameters(), strict=True):
        ours.copy_(theirs)
    Buffers(rebuilt).load({name: it.float() for name, it in Buffers(network).tensors().items()})
    return _agree(*(_outputs(each, inputs, training=False) for each in (network, rebuilt)))


@torch.no_grad()
def mode_dependent_places(spec: JobSpec, network: Network, inputs: Inputs) -> list[str]:
    """Those of the custom layers, if the outputs are random or differ in training mode."""
    if not (places := custom_places(spec, inputs.shape[1:])):
        return []
    batch = torch.tensor(inputs[: spec.data.batch_size], device=network.gain.device)
    predicting = _outputs(network, batch, training=False)
    return [] if _agree(predicting, _outputs(network, batch, training=True, seed=1)) else places


@torch.no_grad()
def lost_buffer_warnings(spec: JobSpec, manifest: Manifest) -> Iterator[str]:
    """For draws that were stored without buffers, if those are random or change while sampling."""
    if manifest.buffers or not custom_places(spec, manifest.input_shape):
        return
    described = manifest.input_shape, manifest.scaling, manifest.target_scaling
    fresh, used = (Network.of_job(spec, *described, seed) for seed in (0, 1))
    if not (expected := Buffers(fresh).tensors()):
        return
    inputs = torch.linspace(*manifest.input_range, 2 * torch.Size(manifest.input_shape).numel())
    with contextlib.suppress(SolverError):
        _outputs(used, inputs.view(2, *manifest.input_shape), training=True)
    found = Buffers(used).tensors()
    if lost := [name for name, buffer in expected.items() if not torch.equal(buffer, found[name])]:
        yield (
            f"These draws were stored without the buffers {', '.join(lost)}, so their predictions "
            "are not those of the model that was sampled. Submit the job again."
        )


def _outputs(network: Network, inputs: Tensor, *, training: bool, seed: int = 0) -> Tensor:
    """With the global generators seeded, as a custom layer may use them, and then put back."""
    mode = network.training
    with torch.random.fork_rng(devices=[inputs.device] if inputs.is_cuda else []):
        torch.default_generator.manual_seed(seed)
        if inputs.is_cuda:
            torch.cuda.default_generators[inputs.device.index].manual_seed(seed)
        try:
            outputs: Tensor = network.train(training)(inputs)
        finally:
            network.train(mode)
    return outputs


def _agree(ours: Tensor, theirs: Tensor) -> bool:
    """To well within what a solver's tolerance or a GPU's rounding could change."""
    ours, theirs = ours.nan_to_num(0, 0, 0), theirs.nan_to_num(0, 0, 0)
    return bool((ours - theirs).norm() <= 1e-3 * ours.norm())
