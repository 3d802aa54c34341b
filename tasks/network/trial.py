"""One step on made-up data, so that a job that cannot work says so before it reads any."""

import contextlib
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor, nn

from bnode.models.network.buffers import Buffers
from bnode.models.network.fused.network import FusedNetwork, Stage
from bnode.models.network.network import Network, place_in_spec
from bnode.posterior.predict.network.custom_layers import is_rebuilt_by_a_draw
from bnode.solvers import SolverError
from bnode.spec.dataset import DatasetInfo, Scaling, Shape
from bnode.spec.network.estimate import traits_of
from bnode.spec.network.job import JobSpec
from bnode.tasks.network.task import NetworkTask
from bnode.training.chains.streams import on_work_stream
from bnode.training.checks.environment import choose_engines
from bnode.training.failures import JobError
from bnode.training.monitoring.memory import explaining_memory


def trial_step(spec: JobSpec, dataset: DatasetInfo, device: torch.device) -> None:
    """Takes a full batch forward and backward on `device`. Raises a JobError with the layer."""
    shape, batch_size = dataset.input_shape, spec.data.batch_size
    targets = None if dataset.classes else Scaling.none(dataset.target_size)
    with _blaming(spec, ["building the model"]):
        network = Network.of_job(spec, shape, Scaling.none(shape[0]), targets).to(device)
        fused, buffer_shapes = FusedNetwork(network), Buffers(network.layers, "layers").shapes()
        fused.compile_ahead()
    running = _watch_layers(spec, dataset, network)
    _watch_stages(fused, running)
    generator = torch.Generator(device).manual_seed(0)
    # Noise is not the data, so a solve that fails on it proves nothing.
    with _blaming(spec, running), on_work_stream(device), contextlib.suppress(SolverError):
        inputs = torch.randn(batch_size, *shape, generator=generator, device=device)
        outputs = fused.outputs(inputs, generator)
        running.append("the backward pass")
        outputs.sum().backward()
        for name, weight in network.layers.named_parameters(prefix="layers"):
            if weight.grad is None:
                raise JobError(
                    f"{place_in_spec(name)} gets no gradient: use it, or make it a buffer."
                )
        if places := traits_of(spec.model, shape).custom_places:
            running.append("eval mode")
            _check_shapes(buffer_shapes, Buffers(network.layers, "layers").shapes())
            rebuilt = Network.of_job(spec, shape, Scaling.none(shape[0]), targets, seed=1)
            if not is_rebuilt_by_a_draw(network, rebuilt.to(device), inputs):
                raise JobError(
                    f"The custom layer at {' or '.join(places)} has random or changing state that "
                    "a draw cannot hold, so its predictions would be wrong. Keep that state in "
                    "buffers, registered when the module is built, whose values fit in float32."
                )
        if device.type == "cuda":
            torch.cuda.synchronize(device)


def _check_shapes(built: dict[str, Shape], found: dict[str, Shape]) -> None:
    for name, shape in built.items():
        if found.get(name) != shape:
            raise JobError(
                f"The buffer {place_in_spec(name)} changes its shape, so it cannot be stored with "
                "the draws: give it its final shape when the module is built."
            )


def _watch_layers(spec: JobSpec, dataset: DatasetInfo, network: Network) -> list[str]:
    """Checks what each layer returns. The list's last entry is always the one that is running."""
    running = ["the model's input"]
    expected = {layer.place: layer for layer in spec.model.trace(dataset.input_shape)}

    def leave(place: str, _module: nn.Module, _inputs: object, output: Tensor) -> None:
        if output.shape[1:] != (promised := expected[place].output_shape):
            raise JobError(
                f"{place} returned {list(output.shape[1:])} for each example, but its output_shape "
                f"says {list(promised)}: correct the layer's package."
            )
        running.pop()

    # Hooks on a field's own layers would keep it from the fused engine.
    engines = choose_engines(network)
    fused = tuple(f"{place}." for place, (engine, _) in engines.items() if engine == "fused")
    for name, module in network.named_modules():
        if (place := place_in_spec(name)) in expected and not place.startswith(fused):
            module.register_forward_pre_hook(lambda *_, place=place: running.append(place))
            module.register_forward_hook(partial(leave, place))
    return running


def _watch_stages(fused: FusedNetwork, running: list[str]) -> None:
    """The kernels' stages, which may skip their layers' hooks, and go by the first one's place."""

    def watched(index: int, stage: Stage, values: Tensor) -> Tensor:
        running.append(place_in_spec(f"layers.{index}"))
        if values.dtype != torch.float32:
            raise JobError(
                f"{running[-1]} was given {values.dtype}: have the layer before it return float32."
            )
        values = stage(values)
        running.pop()
        return values

    for index, stage in fused.stages.items():
        if not isinstance(stage, nn.Module):
            fused.stages[index] = partial(watched, index, stage)


@contextlib.contextmanager
def _blaming(spec: JobSpec, running: list[str]) -> Iterator[None]:
    limit_bytes, advice = spec.run.memory_limit_bytes, NetworkTask.memory_advice
    try:
        with explaining_memory(
            lambda: f"taking a trial step, in {running[-1]}", limit_bytes, advice
        ):
            yield
    except JobError:
        raise
    except Exception as error:
        raise JobError(
            f"A trial step failed in {running[-1]}, with {type(error).__name__}: {error}\n"
            "`bnode doctor` tells whether the layer or the installation is at fault."
        ) from error
