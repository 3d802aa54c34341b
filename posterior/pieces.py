"""Runs of bytes of a known size, any range of which is made only when it is read."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class Piece:
    size_bytes: int
    read: Callable[[int, int], Iterable[bytes]]
    """Gives bytes `start` to `stop`, in chunks of a bounded size."""
    fingerprint: str
    """Equal for two pieces only if their bytes are."""


def literal(data: bytes) -> Piece:
    return Piece(len(data), lambda start, stop: [data[start:stop]], fingerprint_of(data))


def read_joined(pieces: Sequence[Piece], start: int, stop: int) -> Iterator[bytes]:
    """Bytes `start` to `stop` of the pieces laid end to end, in chunks of about CHUNK_BYTES."""
    chunk, position = bytearray(), 0
    for piece in pieces:
        wanted = overlap(start - position, stop - position, piece.size_bytes)
        position += piece.size_bytes
        for part in piece.read(wanted.start, wanted.stop) if wanted else ():
            chunk += part
            if len(chunk) >= CHUNK_BYTES:
                yield bytes(chunk)
                chunk.clear()
    yield bytes(chunk)


def overlap(start: int, stop: int, size: int) -> range:
    """What lies of `start` to `stop` within 0 to `size`."""
    return range(max(start, 0), min(stop, size))


def fingerprint_of(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()
