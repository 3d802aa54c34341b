"""A selection of a job's draws, read from its shards one parameter at a time."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

from bnode.posterior import pieces
from bnode.posterior.header import VALUE_BYTES
from bnode.posterior.pieces import Piece, fingerprint_of, overlap
from bnode.posterior.shards import DamagedShardError, StoredDraws


@dataclass(frozen=True)
class Selection:
    chains: Sequence[int]
    draws: range
    parameters: Sequence[str]

    def check(self, stored: StoredDraws) -> None:
        """A header that promised more than is stored would make a file that nothing opens."""
        draws, manifest = self.draws, stored.manifest
        if draws.step < 1 or (draws and not 0 <= draws[0] <= draws[-1] < stored.count):
            raise ValueError(f"Draws must rise within the {stored.count} stored, unlike {draws}.")
        if unknown := set(self.chains) - set(range(manifest.chains)):
            raise ValueError(f"There is no chain {min(unknown)}: the job has {manifest.chains}.")
        if missing := set(self.parameters) - manifest.parameters.keys():
            raise ValueError(f"There is no parameter {min(missing)!r:.60} in this job's model.")


class Excerpt:
    def __init__(self, stored: StoredDraws, selection: Selection) -> None:
        selection.check(stored)
        self._manifest, self._columns = stored.manifest, stored.manifest.columns()
        self._shards = [
            (shard, stored.checked_path(shard), indices)
            for shard in stored.shards
            if (indices := shard.select(selection.draws))
        ]
        self.chains, self.draws = list(selection.chains), selection.draws
        self.steps = [shard.steps[i] for shard, _, indices in self._shards for i in indices]
        self.shapes = {
            name: (len(self.chains), len(self.draws), *stored.manifest.parameters[name])
            for name in selection.parameters
        }
        # With the times, so that a checksum of a damaged shard does not outlive its repair.
        sources = [(shard.sha256, path.stat().st_mtime_ns) for shard, path, _ in self._shards]
        self._fingerprint = fingerprint_of(sources, self.chains, self.steps)

    def array(self, name: str) -> Piece:
        """One parameter's values as little-endian float32, in the C order of its shape."""
        size = VALUE_BYTES * math.prod(self.shapes[name])
        return Piece(size, partial(self._read, name), fingerprint_of(self._fingerprint, name))

    def verify(self) -> None:
        """Checks each shard that it draws on against the SHA-256 from when it was written."""
        for shard, path, _ in self._shards:
            if _sha256(path, path.stat().st_mtime_ns) != shard.sha256:
                last = shard.first_draw + len(shard.steps) - 1
                raise DamagedShardError(
                    f"Shard {shard.file_name}, with draws {shard.first_draw} to {last}, has "
                    "changed since it was written: restore it from a backup, or select other draws."
                )

    def _read(self, name: str, start: int, stop: int) -> Iterator[bytes]:
        position = 0
        for path, offsets, run_bytes in self._runs(self._columns[name]):
            total = len(offsets) * run_bytes
            if wanted := overlap(start - position, stop - position, total):
                yield from _read_runs(path, offsets, run_bytes, wanted)
            position += total

    def _runs(self, columns: range) -> Iterator[tuple[Path, range, int]]:
        """An array in order, as evenly spaced runs of bytes: a file, their offsets, their size."""
        chains, parameter_count = self._manifest.chains, self._manifest.parameter_count
        size = VALUE_BYTES * len(columns)
        for chain in self.chains:
            for shard, path, indices in self._shards:
                draws = len(shard.steps)
                from_here_on = VALUE_BYTES * chains * draws * (parameter_count - columns.start)
                first = shard.size_bytes - from_here_on + (chain * draws + indices.start) * size
                if indices.step == 1:
                    yield path, range(first, first + 1), len(indices) * size
                else:
                    stride = indices.step * size
                    yield path, range(first, first + len(indices) * stride, stride), size


def _read_runs(path: Path, offsets: range, run_bytes: int, wanted: range) -> Iterator[bytes]:
    """The `wanted` bytes of the runs laid end to end."""
    position = wanted.start
    with path.open("rb") as file:
        while position < wanted.stop:
            run, within = divmod(position, run_bytes)
            size = min(run_bytes - within, wanted.stop - position, pieces.CHUNK_BYTES)
            file.seek(offsets[run] + within)
            yield file.read(size)
            position += size


@lru_cache(maxsize=8192)
def _sha256(path: Path, _modified_ns: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
