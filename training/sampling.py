"""Puts a job's parts together and runs its chain."""

from contextlib import closing
from pathlib import Path

import torch

from bnode.data.splits import Splits
from bnode.models.network import Network
from bnode.posterior.manifest import Manifest
from bnode.posterior.shards import StoredDraws
from bnode.spec.job import JobSpec
from bnode.training.chain import Chain
from bnode.training.environment import describe_environment
from bnode.training.failures import JobError
from bnode.training.launcher import EagerLauncher, GraphLauncher
from bnode.training.loop import sample
from bnode.training.meter import CpuMeter, CudaMeter
from bnode.training.observer import Observer, Setup
from bnode.training.outbox import Outbox
from bnode.training.randomness import Stream, torch_generator


def draw_samples(
    spec: JobSpec, splits: Splits, device: torch.device, folder: Path, observer: Observer
) -> StoredDraws:
    """Whether it ends, is stopped or fails, every draw kept until then is in `folder`."""
    network = Network(spec.model, splits.info.input_shape, splits.scaling)
    network.initialise(torch_generator(spec.run.seed, Stream.INITIAL_WEIGHTS, "cpu"))
    network.to(device)
    manifest = _manifest(spec, splits, network)
    engines = _engines(network)
    on_gpu = device.type == "cuda"
    unfused = [place for place, (name, _) in engines.items() if name != "fused"]
    names = "+".join(sorted({name for name, _ in engines.values()}))
    reasons = "; ".join(f"{place}: {name}, as {why}" for place, (name, why) in engines.items())
    observer.started(Setup(manifest, names or None, reasons or None, describe_environment(device)))
    if on_gpu and unfused:
        observer.warn(
            "Steps run many times slower than they could, with no CUDA graph, because not every "
            f"ODE block is on the fused engine ({reasons})."
        )

    chain = Chain(spec, network, splits.train)
    launcher = GraphLauncher(chain) if on_gpu and not unfused else EagerLauncher(chain)
    with closing(Outbox(folder, manifest, device, observer.shard_written)) as outbox:
        meter = CudaMeter(launcher.hidden_bytes, observer.warn) if on_gpu else CpuMeter()
        sample(spec, chain, launcher, meter, outbox, observer)
    return StoredDraws(folder, manifest, outbox.shards)


def _manifest(spec: JobSpec, splits: Splits, network: Network) -> Manifest:
    return Manifest(
        chains=spec.sampler.chains,
        parameters={name: tuple(weight.shape) for name, weight in network.named_parameters()},
        input_shape=splits.info.input_shape,
        input_range=splits.input_range,
        scaling=splits.scaling,
        classes=splits.info.classes,
    )


def _engines(network: Network) -> dict[str, tuple[str, str]]:
    engines = {}
    for place, block in network.ode_blocks().items():
        try:
            engines[place] = block.engine()
        except ValueError as error:
            raise JobError(f"{place}.solver.engine: {error}") from None
    return engines
