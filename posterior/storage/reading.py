"""Reads scattered bytes of shards in few requests and bounded memory, and checks all of them.

Each block is compared with its checksum as it is read, so no wrong byte is ever served. But a
download that has begun can only be broken off, with no message. So `check_shards` looks first for
the damage that is quick to find, while an error can still name the shard.
"""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from operator import itemgetter

from bnode.posterior.storage.shards import (
    BLOCK_BYTES,
    CHECKSUM_DIGITS,
    DamagedShardError,
    Shard,
    block_checksums,
)
from bnode.posterior.stores import Store

REQUEST_BYTES = 2 << 20
# Reading over a gap of this size costs less than a second request.
GAP_BYTES = 256 << 10
REQUESTS_AHEAD = 8
# If more than this has not been hashed yet, reading begins without waiting for the hashes.
HASHED_FIRST_BYTES, HASHED_FIRST_SHARDS = 64 << 20, 64
HASHED_AT_ONCE_BYTES = 4 << 20
CHANGED = "has changed since it was written"

ShardSpans = tuple[Shard, Iterable[range]]
"""A shard, and the ranges of its bytes to read. Ranges in rising order take the fewest requests."""


def read_spans(store: Store, wanted: Iterable[ShardSpans]) -> Iterator[bytes]:
    """The bytes of all the spans, end to end, in chunks of at most `REQUEST_BYTES`."""
    return map(itemgetter(1), _read_ahead(store, wanted))


def read_each(store: Store, wanted: Iterable[ShardSpans]) -> Iterator[bytearray]:
    """One buffer for each item of `wanted`, which must ask for at least one byte."""
    for _, chunks in groupby(_read_ahead(store, wanted), itemgetter(0)):
        content = bytearray()
        for _, chunk in chunks:
            content += chunk
        yield content


def check_shards(store: Store, shards: Sequence[Shard]) -> None:
    """Raises a DamagedShardError for a shard that is missing or has the wrong size or SHA-256.

    A shard is hashed if it has failed a check before. The others are hashed once for each version
    of their file, and only if they are few and small enough for a reader to wait.
    """
    entries = {entry.name: entry for entry in store.entries()}
    suspect, unchecked = list[Shard](), list[Shard]()
    for shard in shards:
        if (entry := entries.get(shard.file_name)) is None:
            raise DamagedShardError(shard, "is missing")
        if entry.size_bytes != shard.size_bytes:
            symptom = f"has {entry.size_bytes:,} bytes in place of {shard.size_bytes:,}"
            raise DamagedShardError(shard, symptom)
        health = _health(store.url, shard.file_name, shard.sha256)
        if health.failed:
            suspect.append(shard)
        elif health.sound_version != entry.version:
            unchecked.append(shard)
    unchecked_bytes = sum(shard.size_bytes for shard in unchecked)
    quick = len(unchecked) <= HASHED_FIRST_SHARDS and unchecked_bytes <= HASHED_FIRST_BYTES
    for shard in suspect + unchecked if quick else suspect:
        if _sha256(store, shard) != shard.sha256:
            raise _record_damage(store, shard, CHANGED)
        health = _health(store.url, shard.file_name, shard.sha256)
        health.sound_version, health.failed = entries[shard.file_name].version, False


def _read_ahead(store: Store, wanted: Iterable[ShardSpans]) -> Iterator[tuple[int, bytes]]:
    """Each request's bytes in order, with the index of the item of `wanted` that they belong to."""

    def request(index: int, shard: Shard, spans: list[range]) -> tuple[int, bytes]:
        blocks = range(spans[0].start // BLOCK_BYTES, -(-spans[-1].stop // BLOCK_BYTES))
        content, offset = memoryview(_read_blocks(store, shard, blocks)), blocks.start * BLOCK_BYTES
        return index, b"".join(content[s.start - offset : s.stop - offset] for s in spans)

    pool, ahead = ThreadPoolExecutor(REQUESTS_AHEAD, "fetch"), deque[Future[tuple[int, bytes]]]()
    try:
        for index, (shard, spans) in enumerate(wanted):
            for nearby in _group_into_requests(spans):
                ahead.append(pool.submit(request, index, shard, nearby))
                if len(ahead) == REQUESTS_AHEAD:
                    yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _group_into_requests(spans: Iterable[range]) -> Iterator[list[range]]:
    """Cuts long spans and gathers near ones, so that one request can bring each group."""
    nearby: list[range] = []
    for span in spans:
        for start in range(0, len(span), REQUEST_BYTES):
            part = span[start : start + REQUEST_BYTES]
            if nearby and not (
                0 <= part.start - nearby[-1].stop <= GAP_BYTES
                and part.stop - nearby[0].start <= REQUEST_BYTES
            ):
                yield nearby
                nearby = []
            nearby.append(part)
    if nearby:
        yield nearby


def _read_blocks(store: Store, shard: Shard, blocks: range) -> bytes:
    start, stop = blocks.start * BLOCK_BYTES, min(blocks.stop * BLOCK_BYTES, shard.size_bytes)
    content = store.read(shard.file_name, start, stop)
    if len(content) < stop - start:
        raise _record_damage(store, shard, "is missing or cut short")
    recorded = shard.checksums[blocks.start * CHECKSUM_DIGITS : blocks.stop * CHECKSUM_DIGITS]
    if block_checksums(content) != recorded:
        raise _record_damage(store, shard, CHANGED)
    return content


def _sha256(store: Store, shard: Shard) -> str:
    digest = hashlib.sha256()
    for start in range(0, shard.size_bytes, HASHED_AT_ONCE_BYTES):
        digest.update(store.read(shard.file_name, start, start + HASHED_AT_ONCE_BYTES))
    return digest.hexdigest()


@dataclass
class _Health:
    sound_version: str | None = None
    """The version of the shard's file that last had the right SHA-256."""
    failed: bool = False


@lru_cache(maxsize=8192)
def _health(store_url: str, file_name: str, sha256: str) -> _Health:
    """This process's record of the checks on one shard, for the caller to read and update."""
    return _Health()


def _record_damage(store: Store, shard: Shard, symptom: str) -> DamagedShardError:
    """Marks the shard, so that a reader who was cut off is told why when it asks again."""
    _health(store.url, shard.file_name, shard.sha256).failed = True
    return DamagedShardError(shard, symptom)
