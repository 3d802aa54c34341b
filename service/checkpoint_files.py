"""A job's checkpoints at rest. One exists once the job's row holds its size and SHA-256."""

import hashlib
from pathlib import Path
from typing import TypedDict

from bnode.data.durability import sync


class CheckpointRecord(TypedDict):
    step: int
    name: str
    size_bytes: int
    sha256: str


def write_checkpoint(folder: Path, step: int, attempt: int, content: bytes) -> CheckpointRecord:
    """A torn file does no harm, as no record names it."""
    path = folder / f"checkpoint-{step}-{attempt}.safetensors"
    path.write_bytes(content)
    sync(path)
    sync(folder)
    digest = hashlib.sha256(content).hexdigest()
    return CheckpointRecord(step=step, name=path.name, size_bytes=len(content), sha256=digest)


def read_checkpoint(folder: Path, record: CheckpointRecord) -> bytes | None:
    """None if it is missing or damaged."""
    try:
        content = (folder / record["name"]).read_bytes()
    except FileNotFoundError:
        return None
    return content if hashlib.sha256(content).hexdigest() == record["sha256"] else None


def delete_checkpoint(folder: Path, record: CheckpointRecord) -> None:
    (folder / record["name"]).unlink(missing_ok=True)
