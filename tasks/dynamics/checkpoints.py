"""A dynamics job's chains as a safetensors file, from which the job can go on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load, save

from bnode.tasks.dynamics.sampling.chain import Arrays, Chain
from bnode.tasks.dynamics.starting.modes import Modes
from bnode.training.checkpoints import read_metadata

FORMAT = "bnode-series-checkpoint"
# Version 1 lacks the modes, and a Langevin chain's anchor, tuning and readings.
FORMAT_VERSION = 2


class Checkpoint(NamedTuple):
    step: int
    """The step after which it was taken."""
    modes: Modes | None
    chains: list[Arrays]


def encode(step: int, chains: Sequence[Chain]) -> bytes:
    parts = {str(chain.number): chain.snapshot() for chain in chains}
    if modes := chains[0].modes:
        parts["modes"] = modes.arrays()
    arrays = {
        f"{owner}.{name}": np.asarray(array, order="C")
        for owner, part in parts.items()
        for name, array in part.items()
    }
    return save(
        arrays, {"format": FORMAT, "format_version": str(FORMAT_VERSION), "step": str(step)}
    )


def decode(checkpoint: bytes) -> Checkpoint:
    step, parts = int(read_metadata(checkpoint, FORMAT_VERSION)["step"]), dict[str, Arrays]()
    for key, array in load(checkpoint).items():
        owner, _, name = key.partition(".")
        parts.setdefault(owner, {})[name] = array.copy()
    modes = Modes(**parts.pop("modes")) if "modes" in parts else None
    return Checkpoint(step, modes, [parts[str(number)] for number in range(len(parts))])
