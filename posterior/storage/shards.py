"""Shards: immutable safetensors files that each hold some consecutive draws of a job."""

import hashlib
import json
import math
import struct
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bnode.posterior.storage.manifest import DrawLayout
from bnode.posterior.stores import Store
from bnode.spec.dataset import Shape

FORMAT = "bnode-shard"
FORMAT_VERSIONS = {"float32": "1", "float64": "2"}
BLOCK_BYTES = 64 << 10
CHECKSUM_DIGITS = 8
HEADER_ALIGNMENT = 8

Draw = dict[str, NDArray[np.floating]]
"""One draw of one chain: the values of each parameter, in that parameter's shape."""


@dataclass(frozen=True)
class Shard:
    """What is recorded of one shard. Its file counts only once this record is stored."""

    first_draw: int
    steps: Sequence[int]
    size_bytes: int
    sha256: str
    attempt: int = 1
    """Part of the name, so that a worker that was given up for dead can overwrite nothing."""
    checksums: str = field(default="", repr=False)
    """The CRC-32 of each block, so that a part can be checked without reading the rest."""

    @property
    def file_name(self) -> str:
        return shard_name(self.first_draw, self.attempt)

    def select(self, draws: range) -> range:
        """The positions within this shard of those of a job's `draws` that it holds."""
        start = draws.start - self.first_draw
        stop = min(draws.stop - self.first_draw, len(self.steps))
        return range(start if start >= 0 else start % draws.step, stop, draws.step)

    def has_layout(self, manifest: DrawLayout) -> bool:
        """Whether the shard has exactly the size that draws with this layout would give it."""
        draws = manifest.chains * len(self.steps)
        return self.size_bytes == len(_header(manifest, self.steps)) + draws * manifest.draw_bytes

    def locate(
        self, manifest: DrawLayout, columns: range, chain: int, indices: range
    ) -> Iterator[range]:
        """The byte ranges of the parameter at `columns`, in one chain's draws at `indices`."""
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
    """The bytes of a shard, and the steps of its draws, before it has a name in a store."""

    steps: list[int]
    content: memoryview

    def write(self, store: Store, first_draw: int, attempt: int) -> Shard:
        """Stores the shard, and gives its record."""
        # The digests take as long as the disk does, and so are computed meanwhile.
        with ThreadPoolExecutor(1, "digest") as pool:
            sha256 = pool.submit(hashlib.sha256, self.content)
            checksums = pool.submit(block_checksums, self.content)
            store.write(shard_name(first_draw, attempt), self.content)
        size, digest = len(self.content), sha256.result().hexdigest()
        return Shard(first_draw, self.steps, size, digest, attempt, checksums.result())


def encode_shard(
    manifest: DrawLayout,
    steps: list[int],
    draws: NDArray[np.floating],
    allocate: Callable[[int], bytearray | memoryview] = bytearray,
) -> Encoded:
    """Encodes `draws` [chain, draw, flat] into a buffer that `allocate(size_bytes)` gives."""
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


def safetensors_type(dtype: np.dtype) -> str:
    return f"F{8 * dtype.itemsize}"


def safetensors_header(
    shapes: dict[str, Shape], dtype: np.dtype, metadata: dict[str, str]
) -> bytes:
    """The start of a file whose little-endian float tensors follow in the order of `shapes`.

    The safetensors library reads such a file, but writes only tensors that are all in memory.
    """
    entries: dict[str, object] = {"__metadata__": metadata}
    stored_as, start = safetensors_type(dtype), 0
    for name, shape in shapes.items():
        stop = start + dtype.itemsize * math.prod(shape)
        entries[name] = {"dtype": stored_as, "shape": shape, "data_offsets": [start, stop]}
        start = stop
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % HEADER_ALIGNMENT)
    return struct.pack("<Q", len(text)) + text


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
    """One chain's draws at `indices`, from a shard or download opened with `safe_open`."""
    tensors = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    for index in indices:
        place = slice(chain, chain + 1), slice(index, index + 1)
        yield {name: tensor[place][0, 0] for name, tensor in tensors.items()}
