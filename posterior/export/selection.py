"""A selection of a job's draws, read from its shards one parameter at a time."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

from bnode.posterior.export import pieces
from bnode.posterior.export.pieces import Piece, fingerprint_of, overlap
from bnode.posterior.storage.reading import ShardSpans, read_each, read_spans
from bnode.posterior.storage.shards import Shard
from bnode.posterior.storage.stored_draws import StoredDraws

# Every array has a part in every shard. So small ones are read together, up to this much, and not
# each with a request for a few bytes of each shard.
GATHERED_BYTES = 16 << 20


@dataclass(frozen=True)
class Selection:
    """Which chains, which of each chain's draws, and which parameters to export."""

    chains: Sequence[int]
    draws: range
    parameters: Sequence[str]

    def check(self, stored: StoredDraws) -> None:
        """Raises a ValueError unless all that is selected is stored."""
        draws, manifest = self.draws, stored.manifest
        if draws.step < 1 or (draws and not 0 <= draws[0] <= draws[-1] < stored.count):
            raise ValueError(f"Draws must rise within the {stored.count} stored, unlike {draws}.")
        if unknown := set(self.chains) - set(range(manifest.chains)):
            raise ValueError(f"There is no chain {min(unknown)}: the job has {manifest.chains}.")
        if missing := set(self.parameters) - manifest.parameters.keys():
            raise ValueError(f"There is no parameter {min(missing)!r:.60} in this job's model.")


class DrawSelection:
    """Selected draws as arrays. `shapes` has each one's [chain, draw, ...], by its name."""

    def __init__(self, stored: StoredDraws, selection: Selection) -> None:
        selection.check(stored)
        stored.check(selection.draws)
        self._store, self.manifest = stored.store, stored.manifest
        self._columns, self._shards = stored.manifest.columns(), stored.holding(selection.draws)
        self.chains, self.draws = list(selection.chains), selection.draws
        self.dtype = stored.manifest.dtype
        self.steps = [shard.steps[i] for shard, indices in self._shards for i in indices]
        self.shapes = {
            name: (len(self.chains), len(self.draws), *stored.manifest.parameters[name])
            for name in selection.parameters
        }
        sources = [shard.sha256 for shard, _ in self._shards]
        self._fingerprint = fingerprint_of(sources, self.chains, self.steps)
        self._gathered: dict[tuple[str, int], bytearray] = {}

    def array(self, name: str) -> Piece:
        """One parameter's values as `dtype`, in the C order of its shape."""
        fingerprint = fingerprint_of(self._fingerprint, name)
        return Piece(self._size(name), partial(self._read, name), fingerprint)

    def _size(self, name: str) -> int:
        return self.dtype.itemsize * math.prod(self.shapes[name])

    def _read(self, name: str, start: int, stop: int) -> Iterator[bytes]:
        if stop - start < self._size(name) or self._size(name) > GATHERED_BYTES:
            yield from read_spans(self._store, self._spans(name, start, stop))
            return
        for chain in self.chains:
            if (values := self._gathered.pop((name, chain), None)) is None:
                yield from self._gather(name, chain)
            else:
                for first in range(0, len(values), pieces.CHUNK_BYTES):
                    yield bytes(values[first : first + pieces.CHUNK_BYTES])

    def _spans(self, name: str, start: int, stop: int) -> Iterator[ShardSpans]:
        position = 0
        for chain, (shard, indices) in product(self.chains, self._shards):
            size = self._part_bytes(name, indices)
            if wanted := overlap(start - position, stop - position, size):
                yield shard, _cut(self._locate(shard, name, chain, indices), wanted)
            position += size

    def _gather(self, name: str, chain: int) -> Iterator[bytes]:
        """Yields one chain's part of an array, and keeps the other small parts read with it."""
        parts = list(product(self._gathered_with(name), self.chains))
        wanted = (
            (shard, [span for part in parts for span in self._locate(shard, *part, indices)])
            for shard, indices in self._shards
        )
        self._gathered, gathered = {}, defaultdict[tuple[str, int], bytearray](bytearray)
        contents = read_each(self._store, wanted)
        for (_, indices), content in zip(self._shards, contents, strict=True):
            rest = memoryview(content)
            for part in parts:
                size = self._part_bytes(part[0], indices)
                gathered[part] += rest[:size]
                rest = rest[size:]
            yield bytes(gathered.pop((name, chain)))
        self._gathered = gathered

    def _gathered_with(self, name: str) -> Iterator[str]:
        """The array `name`, and the small ones after it that fit into one gathering."""
        names, room = list(self.shapes), GATHERED_BYTES
        for later in names[names.index(name) :]:
            if self._size(later) <= room:
                room -= self._size(later)
                yield later
            elif self._size(later) <= GATHERED_BYTES:
                return  # Its turn will start the next gathering.

    def _locate(self, shard: Shard, name: str, chain: int, indices: range) -> Iterator[range]:
        return shard.locate(self.manifest, self._columns[name], chain, indices)

    def _part_bytes(self, name: str, indices: range) -> int:
        return self.dtype.itemsize * len(self._columns[name]) * len(indices)


def _cut(spans: Iterator[range], wanted: range) -> Iterator[range]:
    """The `wanted` bytes of the spans laid end to end."""
    position = 0
    for span in spans:
        if part := overlap(wanted.start - position, wanted.stop - position, len(span)):
            yield span[part.start : part.stop]
        position += len(span)
