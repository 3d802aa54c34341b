"""Puts a job's parts together and runs its chains."""

from contextlib import closing
from typing import NamedTuple

import torch

from bnode.data.splits import Splits
from bnode.models.network.network import Network
from bnode.posterior.storage.manifest import Manifest
from bnode.posterior.storage.stored_draws import StoredDraws
from bnode.posterior.stores import Store
from bnode.spec.network.job import JobSpec
from bnode.spec.network.layers import Ode
from bnode.tasks.network.description import describe_draws
from bnode.tasks.network.step_search import find_step_size
from bnode.training import checkpoints
from bnode.training.chains.graph import GraphChains
from bnode.training.chains.interruption import allow_interruption
from bnode.training.chains.launchers import EagerLauncher, GraphLauncher
from bnode.training.checkpoints import Resumption
from bnode.training.checks.environment import choose_engines, describe_environment
from bnode.training.loop import Loop
from bnode.training.monitoring.leaks import watch_for_leaks
from bnode.training.monitoring.meter import CpuMeter, CudaMeter
from bnode.training.monitoring.validation import Monitor
from bnode.training.observer import Observer, Setup
from bnode.training.randomness import first_network
from bnode.training.tuning.inflation import measure_widenings
from bnode.training.writing.pending import PendingShards
from bnode.training.writing.writer import DrawWriter


class Sampled(NamedTuple):
    stored: StoredDraws
    widenings: list[float | None] | None = None
    """From `measure_widenings`, if the job sampled a posterior to its last step."""


def draw_samples(
    spec: JobSpec,
    splits: Splits,
    device: torch.device,
    store: Store,
    observer: Observer,
    earlier: Resumption,
) -> Sampled:
    """Whether it ends, is stopped or fails, every good draw kept until then is in `store`."""
    torch.backends.cudnn.deterministic = spec.run.deterministic
    networks = [first_network(spec, splits, n).to(device) for n in range(spec.sampler.chains)]
    if spec.sampler.lacks_step_size and not spec.sampler.is_tuned:
        spec = find_step_size(spec, splits, device, observer.should_stop)
    manifest = describe_draws(spec, splits, networks[0], earlier.shards)
    setup = _describe(spec, splits, networks[0], manifest, device)
    observer.started(setup)
    if observer.should_stop():
        return Sampled(StoredDraws(store, setup.manifest, earlier.shards))
    on_gpu, obstacle = device.type == "cuda", _graph_obstacle(spec, splits)
    if on_gpu and obstacle:
        observer.warn(
            f"Steps run many times slower than they would in a CUDA graph, as {obstacle}."
        )

    lockstep = GraphChains(spec, networks, splits.train)
    if earlier.checkpoint:
        _resume(lockstep, earlier.checkpoint, observer)
    allow_interruption(lockstep.chains, observer.should_stop)
    graphed = on_gpu and not obstacle
    launcher = GraphLauncher(lockstep) if graphed else EagerLauncher(lockstep)
    monitors = [Monitor(spec, network, splits, observer.warn) for network in networks]
    quarantine = PendingShards(store, setup.manifest, observer.shards_written, earlier)
    with closing(DrawWriter(quarantine, setup.manifest, device)) as outbox:
        limit_bytes = spec.run.memory_limit_bytes
        round_steps = lockstep.max_round_steps if graphed else 1
        watches = watch_for_leaks(
            device, limit_bytes, outbox.buffer_bytes, observer.warn, round_steps
        )
        meter = CudaMeter(launcher.hidden_bytes, observer.warn) if on_gpu else CpuMeter()
        Loop(spec, lockstep, launcher, meter, monitors, watches, outbox, observer).run()
    stored = StoredDraws(store, setup.manifest, quarantine.announced)
    if observer.should_stop() or not spec.sampler.samples_posterior:
        return Sampled(stored)
    return Sampled(stored, measure_widenings(spec, lockstep, splits.train, observer.should_stop))


def _resume(lockstep: GraphChains, checkpoint: bytes, observer: Observer) -> None:
    snapshot = checkpoints.decode(checkpoint)
    if snapshot.device_type != lockstep.device.type:
        observer.warn(
            f"After step {snapshot.step} the job moved from {snapshot.device_type} to "
            f"{lockstep.device.type}. Its draws are as valid, but its seed will not repeat them."
        )
        snapshot = checkpoints.move(snapshot, lockstep.device)
    lockstep.restore(snapshot)


def _describe(
    spec: JobSpec, splits: Splits, network: Network, manifest: Manifest, device: torch.device
) -> Setup:
    engines = choose_engines(network)
    names = "+".join(sorted({name for name, _ in engines.values()}))
    reasons = "; ".join(f"{place}: {name}, as {why}" for place, (name, why) in engines.items())
    inputs = {"seed": spec.run.seed, "dataset_sha256": splits.info.sha256}
    environment = describe_environment(device) | inputs
    return Setup(spec, manifest, names or None, reasons or None, environment)


def _graph_obstacle(spec: JobSpec, splits: Splits) -> str | None:
    for place, layer, *_ in spec.model.trace(splits.info.input_shape):
        if not layer.graph_safe:
            return f"{place} is a custom layer that does not declare itself graph_safe"
        if isinstance(layer, Ode) and layer.solver.method != "tsit5":
            return f"{place} uses {layer.solver.method} and not tsit5"
        if isinstance(layer, Ode) and layer.solver.checkpoint:
            return f"{place} is checkpointed"
    return None
