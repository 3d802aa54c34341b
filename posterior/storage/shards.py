"""Shards: immutable safetensors files that each hold some consecutive draws of a job."""

import hashlib
import json
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bnode.posterior.storage.header import safetensors_header
from bnode.posterior.storage.manifest import DrawLayout
from bnode.posterior.stores import Store

FORMAT = "bnode-shard"
FORMAT_VERSIONS = {"float32": "1", "float64": "2"}
BLOCK_BYTES = 64 << 10
CHECKSUM_DIGITS = 8

Draw = dict[str, NDArray[np.floating]]


@dataclass(frozen=True)
class Shard:
    """The record of one shard. The shard exists once this is stored, and not before."""

    first_draw: int
    steps: Sequence[int]
    size_bytes: int
    sha256: str
    attempt: int = 1
    """Part of the name, so that a worker that was given up for dead can overwrite nothing."""
    checksums: str = field(default="", repr=False)
    """Of its blocks, so that a part can be checked without reading the rest."""

    @property
    def file_name(self) -> str:
        return shard_name(self.first_draw, self.attempt)

    def select(self, draws: range) -> range:
        """Those of a job's `draws` that lie in this shard, counted from the shard's first."""
        start = draws.start - self.first_draw
        stop = min(draws.stop - self.first_draw, len(self.steps))
        return range(start if start >= 0 else start % draws.step, stop, draws.step)

    def has_layout(self, manifest: DrawLayout) -> bool:
        """Whether it is of the very size that draws with this layout give."""
        draws = manifest.chains * len(self.steps)
        return self.size_bytes == len(_header(manifest, self.steps)) + draws * manifest.draw_bytes

    def locate(
        self, manifest: DrawLayout, columns: range, chain: int, indices: range
    ) -> Iterator[range]:
        """The bytes that hold one parameter of some of its draws."""
        value_bytes = manifest.dtype.itemsize
        draws, size = len(self.steps), value_bytes * len(columns)
        later_columns = manifest.parameter_count - columns.start
        first = self.size_bytes - value_bytes * manifest.chains * draws * later_columns
        first += chain * draws * size
        if indices.step == 1:
            yield range(first + indices.start * size, first + indices.stop * size)
        else:
            yield from (range(first + i * size, first + (i + 1) * size) for i in indices)


class DamagedShardError(RuntimeError):
    def __init__(self, shard: Shard, symptom: str) -> None:
        last = shard.first_draw + len(shard.steps) - 1
        super().__init__(
            f"Shard {shard.file_name}, with draws {shard.first_draw} to {last}, {symptom}: "
            "restore it from a backup, or select the other draws with start and stop."
        )


def shard_name(first_draw: int, attempt: int) -> str:
    return f"{first_draw:010d}-{attempt}.safetensors"


def block_checksums(content: bytes | memoryview) -> str:
    """The CRC-32 of each block, in hexadecimal."""
    view = memoryview(content)
    blocks = (view[start : start + BLOCK_BYTES] for start in range(0, len(view), BLOCK_BYTES))
    return "".join(f"{zlib.crc32(block):0{CHECKSUM_DIGITS}x}" for block in blocks)


class Encoded(NamedTuple):
    """A shard that has yet to be given its place among the others."""

    steps: list[int]
    content: memoryview

    def write(self, store: Store, first_draw: int, attempt: int) -> Shard:
        """The digests take as long as the disk does, and so are worked out meanwhile."""
        with ThreadPoolExecutor(1, "digest") as aside:
            sha256 = aside.submit(hashlib.sha256, self.content)
            checksums = aside.submit(block_checksums, self.content)
            store.write(shard_name(first_draw, attempt), self.content)
        size, digest = len(self.content), sha256.result().hexdigest()
        return Shard(first_draw, self.steps, size, digest, attempt, checksums.result())


def encode_shard(
    manifest: DrawLayout,
    steps: list[int],
    draws: NDArray[np.floating],
    allocate: Callable[[int], bytearray | memoryview] = bytearray,
) -> Encoded:
    """`draws` are shaped [chain, draw, flat]. `allocate` gives so many bytes for the content."""
    header = _header(manifest, steps)
    content = memoryview(allocate(len(header) + manifest.dtype.itemsize * draws.size))
    position = len(header)
    content[:position] = header
    for columns in manifest.columns().values():
        values = draws[..., columns.start : columns.stop]
        stored = np.frombuffer(content, manifest.dtype, values.size, position)
        stored.reshape(values.shape)[:] = values
        position += stored.nbytes
    return Encoded(steps, content)


def _header(manifest: DrawLayout, steps: Sequence[int]) -> bytes:
    leading = manifest.chains, len(steps)
    shapes = {name: (*leading, *shape) for name, shape in manifest.parameters.items()}
    metadata = {"format": FORMAT, "format_version": FORMAT_VERSIONS[manifest.dtype.name]}
    return safetensors_header(shapes, manifest.dtype, metadata | {"steps": json.dumps(list(steps))})


def write_shard(
    store: Store,
    manifest: DrawLayout,
    first_draw: int,
    steps: list[int],
    draws: NDArray[np.floating],
    attempt: int = 1,
) -> Shard:
    return encode_shard(manifest, steps, draws).write(store, first_draw, attempt)


def read_draws(file: Any, chain: int, indices: range) -> Iterator[Draw]:
    """Draws from a shard or an export that safetensors has opened."""
    tensors = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    for index in indices:
        place = slice(chain, chain + 1), slice(index, index + 1)
        yield {name: tensor[place][0, 0] for name, tensor in tensors.items()}
