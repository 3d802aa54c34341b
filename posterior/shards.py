"""Shards: immutable safetensors files that each hold some consecutive draws of a job."""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from bnode.data.durability import sync
from bnode.posterior.header import VALUE_BYTES, safetensors_header
from bnode.posterior.manifest import Manifest

SHARD_FORMAT = {"format": "bnode-shard", "format_version": "1"}

Draw = dict[str, NDArray[np.float32]]


class DamagedShardError(RuntimeError):
    """A shard's file is missing, or is not the size that was recorded."""


@dataclass(frozen=True)
class Shard:
    """The record of one shard. The shard exists once this is stored, and not before."""

    first_draw: int
    steps: Sequence[int]
    size_bytes: int
    sha256: str
    attempt: int = 1
    """Part of the name, so that a worker that was given up for dead can overwrite nothing."""

    @property
    def file_name(self) -> str:
        return f"{self.first_draw:010d}-{self.attempt}.safetensors"

    def select(self, draws: range) -> range:
        """Those of a job's `draws` that lie in this shard, counted from the shard's first."""
        start = draws.start - self.first_draw
        stop = min(draws.stop - self.first_draw, len(self.steps))
        return range(start if start >= 0 else start % draws.step, stop, draws.step)


def write_shard(
    folder: Path,
    manifest: Manifest,
    first_draw: int,
    steps: list[int],
    draws: NDArray[np.float32],
    attempt: int = 1,
) -> Shard:
    """Stores `draws`, shaped [chain, draw, flat], so that a crash leaves the whole file or none."""
    shapes = {name: (*draws.shape[:2], *shape) for name, shape in manifest.parameters.items()}
    header = safetensors_header(shapes, SHARD_FORMAT | {"steps": json.dumps(steps)})
    digest, partial = hashlib.sha256(header), folder / f"{first_draw}-{attempt}.partial"
    try:
        with partial.open("wb") as file:
            file.write(header)
            for columns in manifest.columns().values():
                values = np.ascontiguousarray(draws[..., columns.start : columns.stop], dtype="<f4")
                digest.update(values.data)
                file.write(values.data)
            file.flush()
            os.fsync(file.fileno())
        size_bytes = len(header) + draws.size * VALUE_BYTES
        shard = Shard(first_draw, steps, size_bytes, digest.hexdigest(), attempt)
        partial.replace(folder / shard.file_name)
    finally:
        partial.unlink(missing_ok=True)
    sync(folder)
    return shard


@dataclass(frozen=True)
class StoredDraws:
    """The shards of one job that exist at one moment, in order."""

    folder: Path
    manifest: Manifest
    shards: Sequence[Shard]

    @property
    def count(self) -> int:
        return sum(len(shard.steps) for shard in self.shards)

    def steps(self) -> list[int]:
        return [step for shard in self.shards for step in shard.steps]

    def checked_path(self, shard: Shard) -> Path:
        path = self.folder / shard.file_name
        if not path.is_file() or path.stat().st_size != shard.size_bytes:
            last = shard.first_draw + len(shard.steps) - 1
            raise DamagedShardError(
                f"Shard {shard.file_name}, with draws {shard.first_draw} to {last}, is missing or "
                "has changed size: restore it from a backup, or select the other draws."
            )
        return path

    def read(self, draws: range) -> Iterator[Draw]:
        """`draws` of every chain, one at a time."""
        for shard in self.shards:
            if indices := shard.select(draws):
                with safe_open(self.checked_path(shard), framework="numpy") as file:
                    yield from read_draws(file, self.manifest.chains, indices)


def read_draws(file: Any, chains: int, indices: range) -> Iterator[Draw]:
    """Draws from an open shard or export, whose tensors are shaped [chain, draw, ...]."""
    tensors = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    for chain in range(chains):
        for index in indices:
            place = slice(chain, chain + 1), slice(index, index + 1)
            yield {name: tensor[place][0, 0] for name, tensor in tensors.items()}
