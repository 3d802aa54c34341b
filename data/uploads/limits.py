"""How large an upload may be. Each limit is far above real use, and is checked before the work."""

from dataclasses import dataclass

from bnode.data.arrays import DataError


class LimitError(DataError):
    """An upload that is too large."""


@dataclass(frozen=True)
class Limit:
    """The most of some `unit` that is accepted, and the `fix` to tell whoever sends more."""

    most: int
    unit: str
    fix: str

    def check(self, amount: int, subject: str) -> None:
        if amount > self.most:
            raise LimitError(
                f"{subject} is over the limit of {self.most:,} {self.unit}: {self.fix}."
            )


UPLOAD_BYTES = Limit(64 << 30, "bytes", "compress it, or upload a part")
UPLOAD_FILES = Limit(1000, "files", "pack them into one zip or tar")
UNPACKED_BYTES = Limit(256 << 30, "unpacked bytes", "upload fewer or smaller examples")
ENTRIES = Limit(2_000_000, "entries", "save the examples as arrays in one HDF5 file")
PIXELS = Limit(128_000_000, "pixels", "scale it down")
COLUMNS = Limit(100_000, "columns", "save the examples as arrays in one HDF5 file")
CLASSES = Limit(50_000, "classes", "check that these are the labels")
