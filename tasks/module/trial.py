"""Tries a user's module on a few examples, to learn what a spec's layers would have declared."""

import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook

from bnode.models.network.buffers import Buffers
from bnode.models.network.model import Batch, NetworkModel, seeded_globally
from bnode.models.network.module_model import call_module, copy_trainable
from bnode.models.network.priors import LOG_NOISE
from bnode.posterior.predict.network.custom_layers import agree
from bnode.spec.network.model import Likelihood
from bnode.spec.network.module import ModuleInfo
from bnode.training.chains.streams import on_work_stream, work_stream

# The steps of autograd that only move values about, and so may follow a module's last activation.
RESHAPES = ("View", "Reshape", "Squeeze", "Unsqueeze", "Clone", "ToCopy", "Select")
MODE_DEPENDENT_LAYERS = ("BatchNorm", "InstanceNorm", "Dropout")


class Trial(NamedTuple):
    outputs: int
    """How many values the module gives for each example."""
    example_values: int
    """How many numbers its layers give for each example."""
    last_operation: str
    """The name that autograd has for it."""
    is_random: bool
    mode_dependent_places: list[str]
    """The parts that act otherwise as they are than in eval mode."""
    buffers: list[str]
    """Those that sampling may change, and that each draw must therefore hold."""

    def check_head(self, likelihood: Likelihood) -> None:
        """Probabilities taken for logits would train, badly, with no sign of why."""
        for name in ("Softmax", "Sigmoid") if likelihood.type != "gaussian" else ():
            if self.last_operation.startswith(name):
                raise ValueError(
                    f"The module ends in a {name.lower()}, but a {likelihood.type} likelihood "
                    "takes logits: leave that last step out."
                )


def private_copy(module: nn.Module, device: torch.device) -> nn.Module:
    """Raises a ValueError if the module has no weights that can be sampled."""
    if any(map(nn.parameter.is_lazy, module.parameters())):
        raise ValueError("The module has lazy layers: call it on a batch first, to build them.")
    trainable = {name: it for name, it in module.named_parameters() if it.requires_grad}
    if not trainable:
        raise ValueError("No parameter of the module requires a gradient, so none can be sampled.")
    if {it.dtype for it in trainable.values()} not in ({torch.float32}, {torch.float64}):
        raise ValueError("The sampled parameters must all be float32 or all float64: use .float().")
    if LOG_NOISE in trainable:
        raise ValueError(f"The name {LOG_NOISE} is that of a regression's noise: rename yours.")
    try:
        return deepcopy(module).to(device)
    except (RuntimeError, TypeError) as error:
        raise ValueError(
            f"Each chain needs a copy of the module, and copy.deepcopy failed: {error}"
        ) from error


def try_module(original: nn.Module, info: ModuleInfo, inputs: Tensor) -> Trial:
    """`inputs` are a few examples, on the module's device."""
    module, values = copy_trainable(original), inputs.numel()

    def count(_module: nn.Module, _inputs: object, output: object) -> None:
        nonlocal values
        values += output.numel() if isinstance(output, Tensor) else 0

    def outputs_with(seed: int) -> Tensor:
        with seeded_globally(inputs.device, seed):
            return call_module(module, info, inputs)

    try:
        with register_module_forward_hook(count):
            outputs = outputs_with(seed=0)
    except (RuntimeError, IndexError) as error:
        batch = f"{list(inputs.shape)} of {info.input_dtype}"
        raise ValueError(f"The module failed on a batch shaped {batch}: {error}") from error
    if (operation := outputs.grad_fn) is None:
        raise ValueError("The module's output depends on no parameter that requires a gradient.")
    while operation.name().startswith(RESHAPES):
        operation = operation.next_functions[0][0] or operation
    is_random = not agree(outputs.detach(), outputs_with(seed=1).detach())
    before, after = Buffers(original).tensors(), Buffers(module).tensors()
    if {name: it.shape for name, it in before.items()} != {n: it.shape for n, it in after.items()}:
        raise ValueError(
            "The module adds or reshapes a buffer when it is called, so draws cannot hold it: "
            "call it on a batch first, or give the buffer its final shape."
        )
    parts = dict(original.named_modules())
    buffers = [
        name
        for name, buffer in before.items()
        if parts[name.rpartition(".")[0]].training or not torch.equal(buffer, after[name])
    ]
    module = copy_trainable(original).eval()
    places = []
    if is_random or not agree(outputs.detach(), outputs_with(seed=0).detach()):
        places = [name for name, part in parts.items() if _depends_on_mode(part)] or [info.name]
    sizes = outputs.shape[1], values // len(inputs)
    return Trial(*sizes, operation.name(), is_random, places, buffers)


def try_step(model: NetworkModel, batch: Batch) -> str | None:
    """Takes a gradient. Gives the reason, if there is one, why a CUDA graph could not hold that."""

    def gradient() -> Tensor:
        return model.loss_and_grad(model.position, batch.inputs, batch.labels)[1]

    with on_work_stream(model.device):
        gradient()
        before = _host_state(model)
        gradient()
        after = _host_state(model)
    for name, weight in model.weights.items():
        if weight.untyped_storage().data_ptr() != model.position.untyped_storage().data_ptr():
            raise ValueError(
                f"The module moves {name} to other memory when it is called, so a sampler could "
                "not change it. Remove any flatten_parameters() or `.data =` from its forward."
            )
    if model.device.type != "cuda":
        return "it does not run on a GPU"
    if before != after:
        return "the module replaces a buffer, or draws random numbers on the host"
    return _capture_unsupported_reason(gradient, model)


def _depends_on_mode(part: nn.Module) -> bool:
    return part.training and any(kind in type(part).__name__ for kind in MODE_DEPENDENT_LAYERS)


def _host_state(model: NetworkModel) -> list[Any]:
    """What a graph would freeze: the host's generators, and where the buffers are."""
    generators = (
        random.getstate(),
        str(np.random.get_state(legacy=False)["state"]["pos"]),
        torch.get_rng_state().tolist(),
    )
    return [*generators, *(buffer.data_ptr() for buffer in model.module.buffers())]


def _capture_unsupported_reason(gradient: Callable[[], Tensor], model: NetworkModel) -> str | None:
    device, graph = model.device, torch.cuda.CUDAGraph()
    try:
        # A capture that fails can leave CUDA's generator unusable, so its usual cause goes first.
        with on_work_stream(device), _forbidding_waits():
            gradient()
    except RuntimeError:
        return "the module waits for the GPU, as an adaptive ODE solver, .item() or a mask does"
    try:
        with torch.cuda.graph(graph, stream=work_stream(device)):
            replayed = gradient()
    except RuntimeError as error:
        return f"capturing the module failed ({str(error).splitlines()[0]})"
    buffers = {name: buffer.clone() for name, buffer in model.buffers.tensors().items()}
    with seeded_globally(device, 0), on_work_stream(device):
        expected = gradient()
    model.buffers.restore(buffers)
    with seeded_globally(device, 0):
        graph.replay()
    return None if agree(expected, replayed) else "the module does not do the same at every call"


@contextmanager
def _forbidding_waits() -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # torch calls this mode a prototype.
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)
