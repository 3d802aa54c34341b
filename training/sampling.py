"""Puts a job's parts together and runs its chain."""

from contextlib import closing
from pathlib import Path

import torch

from bnode.data.splits import Splits
from bnode.models.network import Network
from bnode.posterior.manifest import Manifest
from bnode.posterior.shards import StoredDraws
from bnode.spec.job import JobSpec
from bnode.spec.layers import Ode
from bnode.training.chain import Chain
from bnode.training.environment import choose_engines, describe_environment
from bnode.training.launcher import EagerLauncher, GraphLauncher
from bnode.training.loop import sample
from bnode.training.meter import CpuMeter, CudaMeter
from bnode.training.monitor import Monitor
from bnode.training.observer import Observer, Setup
from bnode.training.outbox import Outbox
from bnode.training.randomness import Stream, stream_seed


def draw_samples(
    spec: JobSpec, splits: Splits, device: torch.device, folder: Path, observer: Observer
) -> StoredDraws:
    """Whether it ends, is stopped or fails, every draw kept until then is in `folder`."""
    torch.backends.cudnn.deterministic = spec.run.deterministic
    network = first_network(spec, splits).to(device)
    setup = _describe(spec, splits, network, device)
    observer.started(setup)
    on_gpu, obstacle = device.type == "cuda", _graph_obstacle(spec, splits)
    if on_gpu and obstacle:
        observer.warn(
            f"Steps run many times slower than they would in a CUDA graph, as {obstacle}."
        )

    chain = Chain(spec, network, splits.train)
    launcher = GraphLauncher(chain) if on_gpu and not obstacle else EagerLauncher(chain)
    monitor = Monitor(spec, network, splits.held_out.get("validation"), observer.warn)
    with closing(Outbox(folder, setup.manifest, device, observer.shard_written)) as outbox:
        meter = CudaMeter(launcher.hidden_bytes, observer.warn) if on_gpu else CpuMeter()
        sample(spec, chain, launcher, meter, monitor, outbox, observer)
    return StoredDraws(folder, setup.manifest, outbox.shards)


def first_network(spec: JobSpec, splits: Splits) -> Network:
    """On the CPU, so that a seed gives the same first weights on every device."""
    seed = stream_seed(spec.run.seed, Stream.INITIAL_WEIGHTS)
    described = splits.info.input_shape, splits.scaling, splits.target_scaling
    return Network.of_job(spec, *described, seed)


def _describe(spec: JobSpec, splits: Splits, network: Network, device: torch.device) -> Setup:
    manifest = Manifest(
        chains=spec.sampler.chains,
        parameters={name: tuple(weight.shape) for name, weight in network.named_parameters()},
        input_shape=splits.info.input_shape,
        input_range=splits.input_range,
        input_names=splits.info.input_names,
        scaling=splits.scaling,
        classes=splits.info.classes,
        target_scaling=splits.target_scaling,
    )
    engines = choose_engines(network)
    names = "+".join(sorted({name for name, _ in engines.values()}))
    reasons = "; ".join(f"{place}: {name}, as {why}" for place, (name, why) in engines.items())
    inputs = {"seed": spec.run.seed, "dataset_sha256": splits.info.sha256}
    return Setup(manifest, names or None, reasons or None, describe_environment(device) | inputs)


def _graph_obstacle(spec: JobSpec, splits: Splits) -> str | None:
    for place, layer, *_ in spec.model.trace(splits.info.input_shape):
        if not layer.graph_safe:
            return f"{place} is a custom layer that does not declare itself graph_safe"
        if isinstance(layer, Ode) and layer.solver.method != "tsit5":
            return f"{place} uses {layer.solver.method} and not tsit5"
        if isinstance(layer, Ode) and layer.solver.checkpoint:
            return f"{place} is checkpointed"
    return None
