"""A selection of a job's draws as one file, made piece by piece as it is read.

It takes from the manifest only the parameters' names and shapes and their type, and copies the
rest into the file's metadata. So it serves every kind of job.
"""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence

from bnode.posterior.export.pieces import Piece, joined, known_checksums, literal, sha256_of
from bnode.posterior.export.selection import DrawSelection, Selection
from bnode.posterior.storage.shards import safetensors_header
from bnode.posterior.storage.stored_draws import StoredDraws

FORMAT = "bnode-posterior"
# Version 2 adds the manifest of a dynamics job. Version 3 adds a network's buffers, and how its
# training data was read. Version 4 holds a dynamics job's draws in float64, and may
# hold those of a user's module, whose spec then has the task `module`. Version 5 adds each series'
# doses to the manifest of a dynamics job.
FORMAT_VERSION = 5

Metadata = Mapping[str, object]
Layout = Callable[[DrawSelection, Metadata], Sequence[Piece]]
"""A file format: it gives the pieces, in order, of a file that holds draws and their metadata."""


def as_safetensors(selected: DrawSelection, metadata: Metadata) -> list[Piece]:
    header = safetensors_header(selected.shapes, selected.dtype, as_text(metadata))
    return [literal(header), *map(selected.array, selected.shapes)]


def as_text(metadata: Metadata) -> dict[str, str]:
    """For formats whose metadata is flat: each entry that is not text becomes JSON."""
    return {
        key: value if isinstance(value, str) else json.dumps(value)
        for key, value in metadata.items()
    }


class Export:
    """A file with one array [chain, draw, ...] for each selected parameter, in the given `layout`.

    The file is never built whole: its size is known at once, and any range of it can be read.
    `spec` and `warnings` go into its metadata. A selection beyond what is stored is a ValueError.
    """

    def __init__(
        self,
        stored: StoredDraws,
        selection: Selection,
        spec: object,
        warnings: Sequence[str],
        layout: Layout = as_safetensors,
    ) -> None:
        selected = DrawSelection(stored, selection)
        metadata = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "spec": spec,
            "manifest": stored.manifest.model_dump(),
            "chains": selected.chains,
            "steps": selected.steps,
            "warnings": list(warnings),
        }
        self._file = joined(layout(selected, metadata))
        self.size_bytes = self._file.size_bytes
        self.fingerprint = self._file.fingerprint
        """Equal for two exports only if their bytes are."""

    def read(self, start: int, stop: int) -> Iterable[bytes]:
        """Bytes `start` to `stop` of the file, in chunks of about a megabyte."""
        return self._file.read(start, stop)

    def sha256(self) -> bytes:
        """The digest of the whole file. The first call for a file reads all of it."""
        known = known_checksums(self.fingerprint)
        known.sha256 = known.sha256 or sha256_of(self.read(0, self.size_bytes))
        return known.sha256
