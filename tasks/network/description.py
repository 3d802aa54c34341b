"""The manifest of a network job: what its draws hold, and what its training data was like."""

from collections.abc import Sequence

from bnode.data.backgrounds import usual_background
from bnode.data.splits import Splits
from bnode.models.network.buffers import Buffers
from bnode.models.network.network import Network
from bnode.posterior.storage.manifest import Manifest
from bnode.posterior.storage.shards import Shard
from bnode.spec.network.job import JobSpec


def describe_draws(
    spec: JobSpec, splits: Splits, network: Network, stored: Sequence[Shard]
) -> Manifest:
    """`stored` are the shards of the job's earlier attempts, whose layout later shards keep."""
    weights = {name: tuple(weight.shape) for name, weight in network.named_parameters()}
    bare = Manifest(
        chains=spec.sampler.chains,
        parameters=weights,
        input_shape=splits.info.input_shape,
        input_range=splits.input_range,
        input_names=splits.info.input_names,
        scaling=splits.scaling,
        classes=splits.info.classes,
        target_scaling=splits.target_scaling,
        background=usual_background(splits.train.inputs),
    )
    if stored and stored[0].has_layout(bare):
        return bare
    buffers = Buffers(network).shapes()
    return bare.model_copy(update={"parameters": weights | buffers, "buffers": tuple(buffers)})
