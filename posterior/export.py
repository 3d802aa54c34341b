"""A selection of a job's draws as one safetensors file, made piece by piece as it is read."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from bnode.posterior.header import VALUE_BYTES, safetensors_header
from bnode.posterior.shards import StoredDraws

FORMAT = "bnode-posterior"
FORMAT_VERSION = 1
CHUNK_BYTES = 1 << 20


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


class Export:
    """Its size and any range of its bytes are known without building the rest."""

    def __init__(
        self, stored: StoredDraws, selection: Selection, spec: object, warnings: Sequence[str]
    ) -> None:
        selection.check(stored)
        self._manifest, self._selection = stored.manifest, selection
        self._shards = [
            (shard, stored.checked_path(shard), indices)
            for shard in stored.shards
            if (indices := shard.select(selection.draws))
        ]
        described = {
            "spec": spec,
            "manifest": stored.manifest.model_dump(),
            "chains": list(selection.chains),
            "steps": [shard.steps[i] for shard, _, indices in self._shards for i in indices],
            "warnings": list(warnings),
        }
        metadata = {"format": FORMAT, "format_version": str(FORMAT_VERSION)}
        metadata |= {key: json.dumps(value) for key, value in described.items()}
        leading = len(selection.chains), len(selection.draws)
        shapes = {
            name: (*leading, *stored.manifest.parameters[name]) for name in selection.parameters
        }
        self._header = safetensors_header(shapes, metadata)

        columns = stored.manifest.columns()
        self._columns = [columns[name] for name in shapes]
        values = leading[0] * leading[1] * sum(map(len, self._columns))
        self.size_bytes = len(self._header) + VALUE_BYTES * values
        contents = "".join(shard.sha256 for shard, _, _ in self._shards)
        self.fingerprint = hashlib.sha256(self._header + contents.encode()).hexdigest()
        """Equal for two exports only if their bytes are."""

    def read(self, start: int, stop: int) -> Iterator[bytes]:
        """Bytes `start` to `stop`, in chunks of about CHUNK_BYTES."""
        chunk = bytearray(self._header[start:stop])
        position = len(self._header)
        for path, offsets, run_bytes in self._runs():
            if position >= stop:
                break
            total = len(offsets) * run_bytes
            wanted = range(max(start - position, 0), min(stop - position, total))
            position += total
            for piece in _read_runs(path, offsets, run_bytes, wanted) if wanted else ():
                chunk += piece
                if len(chunk) >= CHUNK_BYTES:
                    yield bytes(chunk)
                    chunk.clear()
        yield bytes(chunk)

    def _runs(self) -> Iterator[tuple[Path, range, int]]:
        """The body in order, as evenly spaced runs of bytes: a file, their offsets, their size."""
        chains, parameter_count = self._manifest.chains, self._manifest.parameter_count
        for columns in self._columns:
            size = VALUE_BYTES * len(columns)
            for chain in self._selection.chains:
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
            size = min(run_bytes - within, wanted.stop - position, CHUNK_BYTES)
            file.seek(offsets[run] + within)
            yield file.read(size)
            position += size
