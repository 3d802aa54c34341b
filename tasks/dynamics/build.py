"""From a dynamics job's spec to its data, its models and its chains."""

from collections.abc import Sequence
from importlib import metadata

from bnode.data.dynamics.observations import Measurements
from bnode.models.dynamics.model import DynamicsModel
from bnode.posterior.storage.manifest import SeriesManifest
from bnode.posterior.storage.shards import Shard
from bnode.spec.dynamics.job import SeriesSpec
from bnode.spec.sampling import Mclmc
from bnode.tasks.dynamics.sampling.chains import DynamicsChains
from bnode.tasks.dynamics.sampling.microcanonical import DynamicsMclmc
from bnode.training.chains.chains import Chains
from bnode.training.observer import Observer, Setup

ENGINE_REASON = "a dynamics job's field, its Tsit5 and their adjoint are compiled for the CPU"


def build(
    spec: SeriesSpec, data: Measurements, observer: Observer, shards: Sequence[Shard]
) -> tuple[Setup, Chains]:
    models = [DynamicsModel(spec, data) for _ in range(spec.sampler.chains)]
    is_mclmc = isinstance(spec.sampler, Mclmc)
    chains = (
        DynamicsMclmc(models, observer)
        if is_mclmc
        else DynamicsChains(models, observer.should_stop)
    )
    manifest = SeriesManifest(chains=len(models), parameters=models[0].shapes, series=data.series)
    # A job's shards share one precision, so one that has shards in float32 keeps to that.
    if not (shards and shards[0].has_layout(manifest)):
        manifest = manifest.model_copy(update={"precision": "float64"})
    environment: dict[str, object] = {name: metadata.version(name) for name in ("numba", "scipy")}
    environment |= {"cpu_threads": chains.threads, "dataset_sha256": data.sha256}
    return Setup(spec, manifest, environment, "numba", ENGINE_REASON), chains
