"""A selection of a job's draws as one file, made piece by piece as it is read."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence

from bnode.posterior.export.pieces import Piece, fingerprint_of, literal, read_joined
from bnode.posterior.export.selection import DrawSelection, Selection
from bnode.posterior.storage.header import safetensors_header
from bnode.posterior.storage.memo import Memo
from bnode.posterior.storage.stored_draws import StoredDraws

FORMAT = "bnode-posterior"
# Version 2 adds the manifest of a dynamics job. Version 3 adds a network's buffers, and how its
# training data was read. Version 4 holds a dynamics job's draws in float64.
FORMAT_VERSION = 4

Metadata = Mapping[str, object]
Layout = Callable[[DrawSelection, Metadata], Sequence[Piece]]
"""A file format: the pieces, in order, of a file that holds an excerpt and its metadata."""

_digests = Memo[bytes](capacity=256)


def as_safetensors(excerpt: DrawSelection, metadata: Metadata) -> list[Piece]:
    header = safetensors_header(excerpt.shapes, excerpt.dtype, as_text(metadata))
    return [literal(header), *map(excerpt.array, excerpt.shapes)]


def as_text(metadata: Metadata) -> dict[str, str]:
    """For formats whose metadata is flat: each entry that is not text becomes JSON."""
    return {
        key: value if isinstance(value, str) else json.dumps(value)
        for key, value in metadata.items()
    }


class Export:
    """Its size and any range of its bytes are known without building the rest."""

    def __init__(
        self,
        stored: StoredDraws,
        selection: Selection,
        spec: object,
        warnings: Sequence[str],
        layout: Layout = as_safetensors,
    ) -> None:
        excerpt = DrawSelection(stored, selection)
        metadata = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "spec": spec,
            "manifest": stored.manifest.model_dump(),
            "chains": excerpt.chains,
            "steps": excerpt.steps,
            "warnings": list(warnings),
        }
        self._pieces = layout(excerpt, metadata)
        self.size_bytes = sum(piece.size_bytes for piece in self._pieces)
        self.fingerprint = fingerprint_of(*(piece.fingerprint for piece in self._pieces))
        """Equal for two exports only if their bytes are."""

    def read(self, start: int, stop: int) -> Iterator[bytes]:
        return read_joined(self._pieces, start, stop)

    def sha256(self) -> bytes:
        """Of the whole file, all of which it reads the first time."""
        return _digests.get(self.fingerprint, self._hash)

    def _hash(self) -> bytes:
        digest = hashlib.sha256()
        for chunk in self.read(0, self.size_bytes):
            digest.update(chunk)
        return digest.digest()
