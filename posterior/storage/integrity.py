"""Keeps a damaged shard from being served.

Each block is checked as it is read, so no wrong byte ever leaves. But an answer that has begun can
only be broken off. So what is quick to find out is looked for first, where it can still be named.
"""

import hashlib
from collections.abc import Sequence

from bnode.posterior.storage.memo import Memo
from bnode.posterior.storage.shards import (
    BLOCK_BYTES,
    CHECKSUM_DIGITS,
    DamagedShardError,
    Shard,
    block_checksums,
)
from bnode.posterior.stores import Store

# If more than this has not been hashed yet, the answer begins without waiting for it.
HASHED_FIRST_BYTES, HASHED_FIRST_SHARDS = 64 << 20, 64
HASHED_AT_ONCE_BYTES = 4 << 20
CHANGED = "has changed since it was written"
SUSPECT = "suspect"

_findings = Memo[str](capacity=8192)
"""For each shard, the version that had the right SHA-256, or SUSPECT."""


def check_first(store: Store, shards: Sequence[Shard]) -> None:
    entries = {entry.name: entry for entry in store.entries()}
    suspect, unknown = list[Shard](), list[Shard]()
    for shard in shards:
        if (entry := entries.get(shard.file_name)) is None:
            raise DamagedShardError(shard, "is missing")
        if entry.size_bytes != shard.size_bytes:
            symptom = f"has {entry.size_bytes:,} bytes in place of {shard.size_bytes:,}"
            raise DamagedShardError(shard, symptom)
        if (finding := _findings.find(_key(store, shard))) != entry.version:
            (suspect if finding == SUSPECT else unknown).append(shard)
    unknown_bytes = sum(shard.size_bytes for shard in unknown)
    quick = len(unknown) <= HASHED_FIRST_SHARDS and unknown_bytes <= HASHED_FIRST_BYTES
    for shard in suspect + unknown if quick else suspect:
        if _sha256(store, shard) != shard.sha256:
            raise _suspect(store, shard, CHANGED)
        _findings.put(_key(store, shard), entries[shard.file_name].version)


def read_blocks(store: Store, shard: Shard, blocks: range) -> bytes:
    start, stop = blocks.start * BLOCK_BYTES, min(blocks.stop * BLOCK_BYTES, shard.size_bytes)
    content = store.read(shard.file_name, start, stop)
    if len(content) < stop - start:
        raise _suspect(store, shard, "is missing or cut short")
    recorded = shard.checksums[blocks.start * CHECKSUM_DIGITS : blocks.stop * CHECKSUM_DIGITS]
    if block_checksums(content) != recorded:
        raise _suspect(store, shard, CHANGED)
    return content


def _sha256(store: Store, shard: Shard) -> str:
    digest = hashlib.sha256()
    for start in range(0, shard.size_bytes, HASHED_AT_ONCE_BYTES):
        digest.update(store.read(shard.file_name, start, start + HASHED_AT_ONCE_BYTES))
    return digest.hexdigest()


def _suspect(store: Store, shard: Shard, symptom: str) -> DamagedShardError:
    """So that a reader who was cut off is told why when it asks again."""
    _findings.put(_key(store, shard), SUSPECT)
    return DamagedShardError(shard, symptom)


def _key(store: Store, shard: Shard) -> str:
    return f"{store.url}/{shard.file_name} {shard.sha256}"
