"""From a dynamics job's spec to its data, its models and its chains."""

from collections.abc import Sequence
from importlib import metadata

import torch

from bnode.data.dynamics.observations import Measurements
from bnode.models.dynamics.cuda.model import model_on
from bnode.posterior.storage.manifest import SeriesManifest
from bnode.posterior.storage.shards import Shard
from bnode.spec.dynamics.job import SeriesSpec
from bnode.spec.sampling import Mclmc
from bnode.tasks.dynamics.sampling.chains import DynamicsChains
from bnode.tasks.dynamics.sampling.integrators import CpuIntegrator
from bnode.tasks.dynamics.sampling.microcanonical import DynamicsMclmc
from bnode.tasks.dynamics.sampling.on_gpu import GpuIntegrator
from bnode.training.chains.chains import Chains
from bnode.training.chains.pool import usable_cores
from bnode.training.observer import Observer, Setup

ENGINES = {
    "cpu": (
        "numba",
        "a dynamics job's field, its Tsit5 and their adjoint are compiled for the CPU",
    ),
    "cuda": ("fused", "the model's expressions, its Tsit5 and their adjoint are one CUDA kernel"),
}


def build(
    spec: SeriesSpec,
    data: Measurements,
    device: torch.device,
    observer: Observer,
    shards: Sequence[Shard],
) -> tuple[Setup, Chains]:
    sampler, is_on_gpu = spec.sampler, device.type == "cuda"
    starts = (isinstance(sampler, Mclmc) and sampler.superchains) or sampler.chains
    models = [model_on(device, spec, data) for _ in range(starts if is_on_gpu else sampler.chains)]
    chains: Chains
    if isinstance(sampler, Mclmc):
        integrator = (
            GpuIntegrator(models[0], sampler.chains, device) if is_on_gpu else CpuIntegrator(models)
        )
        chains = DynamicsMclmc(models[:starts], integrator, observer)
    else:
        chains = DynamicsChains(models, device, observer)
    manifest = SeriesManifest(
        chains=sampler.chains, parameters=models[0].shapes, series=data.series
    )
    # A job's shards share one precision, so one that has shards in float32 keeps to that.
    if not (shards and shards[0].has_layout(manifest)):
        manifest = manifest.model_copy(update={"precision": "float64"})
    environment: dict[str, object] = {name: metadata.version(name) for name in ("numba", "scipy")}
    environment |= {"cpu_threads": min(len(models), usable_cores()), "dataset_sha256": data.sha256}
    return Setup(spec, manifest, environment, *ENGINES[device.type]), chains
