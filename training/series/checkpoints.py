"""A dynamics job's chains as a safetensors file, from which the job can go on."""

from collections.abc import Sequence

import numpy as np
from safetensors.numpy import load, save

from bnode.training.checkpoints import read_metadata
from bnode.training.series.chain import Chain

FORMAT = "bnode-series-checkpoint"
FORMAT_VERSION = 1


def encode(step: int, chains: Sequence[Chain]) -> bytes:
    arrays = {
        f"{chain.number}.{name}": np.asarray(array, order="C")
        for chain in chains
        for name, array in chain.snapshot().items()
    }
    return save(
        arrays, {"format": FORMAT, "format_version": str(FORMAT_VERSION), "step": str(step)}
    )


def restore(checkpoint: bytes, chains: Sequence[Chain]) -> int:
    """Returns the step after which it was taken."""
    step, arrays = int(read_metadata(checkpoint, FORMAT_VERSION)["step"]), load(checkpoint)
    for chain in chains:
        own = (name for name in arrays if name.startswith(f"{chain.number}."))
        chain.restore({name.partition(".")[2]: arrays[name].copy() for name in own})
    return step
