"""A job's checkpoints at rest. One exists once the job's row holds its size and SHA-256."""

import hashlib
from contextlib import suppress
from typing import TypedDict

from bnode.posterior.stores import Store, StoreError

READ_AT_ONCE_BYTES = 16 << 20


class CheckpointRecord(TypedDict):
    step: int
    name: str
    size_bytes: int
    sha256: str


def write_checkpoint(store: Store, step: int, attempt: int, content: bytes) -> CheckpointRecord:
    name, digest = f"checkpoint-{step}-{attempt}.safetensors", hashlib.sha256(content).hexdigest()
    store.write(name, content)
    return CheckpointRecord(step=step, name=name, size_bytes=len(content), sha256=digest)


def read_checkpoint(store: Store, record: CheckpointRecord) -> bytes | None:
    """None if it is missing or damaged."""
    starts = range(0, record["size_bytes"], READ_AT_ONCE_BYTES)
    content = b"".join(store.read(record["name"], at, at + READ_AT_ONCE_BYTES) for at in starts)
    return content if hashlib.sha256(content).hexdigest() == record["sha256"] else None


def delete_checkpoint(store: Store, record: CheckpointRecord) -> None:
    with suppress(StoreError):  # What is left is an orphan, and is swept.
        store.delete([record["name"]])
