"""Runs of bytes of a known size, any range of which is made only when it is read."""

import hashlib
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

CHUNK_BYTES = 1 << 20
# A slow source fills a chunk slowly, and a reader who hears nothing gives up.
CHUNK_SECONDS = 1.0


@dataclass(frozen=True)
class Piece:
    size_bytes: int
    read: Callable[[int, int], Iterable[bytes]]
    """Gives bytes `start` to `stop`, in chunks of a bounded size."""
    fingerprint: str
    """Equal for two pieces only if their bytes are."""


@dataclass
class Checksums:
    crc32: int | None = None
    sha256: bytes | None = None


@lru_cache(maxsize=8192)
def known_checksums(fingerprint: str) -> Checksums:
    """This process's record of a piece's checksums, for whoever reads all of it to fill in."""
    return Checksums()


def literal(data: bytes) -> Piece:
    return Piece(len(data), lambda start, stop: [data[start:stop]], fingerprint_of(data))


def joined(pieces: Sequence[Piece]) -> Piece:
    """The pieces laid end to end. Their small chunks are read as larger ones."""
    fingerprint = fingerprint_of(*(piece.fingerprint for piece in pieces))
    return Piece(sum(piece.size_bytes for piece in pieces), partial(_read, pieces), fingerprint)


def _read(pieces: Sequence[Piece], start: int, stop: int) -> Iterator[bytes]:
    chunk, position, sent_at = bytearray(), 0, time.monotonic()
    for piece in pieces:
        wanted = overlap(start - position, stop - position, piece.size_bytes)
        position += piece.size_bytes
        for part in piece.read(wanted.start, wanted.stop) if wanted else ():
            chunk += part
            if len(chunk) >= CHUNK_BYTES or time.monotonic() - sent_at > CHUNK_SECONDS:
                yield bytes(chunk)
                chunk.clear()
                sent_at = time.monotonic()
    yield bytes(chunk)


def overlap(start: int, stop: int, size: int) -> range:
    """The part of `start` to `stop` that lies within 0 to `size`."""
    return range(max(start, 0), min(stop, size))


def fingerprint_of(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def sha256_of(chunks: Iterable[bytes]) -> bytes:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.digest()
