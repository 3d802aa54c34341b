"""Finds out from a job's files alone which of them were committed.

A worker commits every shard up to a step before it writes that step's checkpoint. So the newest
whole checkpoint vouches for the shards up to it. Later ones may hold draws that had diverged.
"""

import hashlib
import json
import re
from bisect import bisect_right
from typing import Any, NamedTuple

from bnode.posterior.storage.shards import Shard, block_checksums
from bnode.posterior.stores import Store
from bnode.service.database.tables import State
from bnode.service.settings import DRAWS
from bnode.service.storage.job_file import JobFile, RecoveryError
from bnode.service.worker.checkpoint_files import READ_AT_ONCE_BYTES, CheckpointRecord
from bnode.spec.extension import extend
from bnode.tasks.registry import stored_spec

WRITTEN = re.compile(
    rf"(?P<kind>{DRAWS}/|checkpoint-)(?P<position>\d+)-(?P<attempt>\d+)\.safetensors"
    r"(?P<partial>\.partial)?"
)
HEADER_LENGTH_BYTES = 8


class WrittenFile(NamedTuple):
    position: int
    """A shard's first draw, or a checkpoint's step."""
    attempt: int
    name: str
    size_bytes: int


def with_unlisted_work(files: Store, known: JobFile, first_attempt: int) -> JobFile:
    """Adds to `known` what that attempt and later ones committed. `files` is the job's folder."""
    checkpoints, shards = _written_files(files, first_attempt)
    later = (each for each in reversed(checkpoints) if each.position > known.checkpoint_step)
    if (newest := next((each for each in later if read_header(files, each)), None)) is None:
        return known
    step = newest.position
    found = [*known.shards, *_shards_up_to(step, files, shards, known.draws)]
    spec = stored_spec(known.row["spec"])
    if step > spec.run.steps:
        spec = extend(spec, step - spec.run.steps)
    stored, due = [each for shard in found for each in shard.steps], spec.kept_steps
    if stored != list(due[: max(len(stored), bisect_right(due, step))]):
        raise RecoveryError(
            f"Up to its checkpoint at step {step:,}, its shards hold {_in_words(stored)}, but its "
            f"spec keeps {_in_words(list(due[: bisect_right(due, step)]))}: restore the missing "
            "shards, or correct the spec's run.burn_in and run.thin."
        )
    sha256, _ = _digests(files, newest)
    return JobFile(known.row, found).changed(
        spec=spec.model_dump(mode="json"),
        total_steps=spec.run.steps,
        step=max([step, known.row["step"], *stored[-1:]]),
        checkpoint=CheckpointRecord(
            step=step, name=newest.name, size_bytes=newest.size_bytes, sha256=sha256
        ),
        attempt=max(newest.attempt, known.row["attempt"]),
        state=State.RUNNING,
    )


def read_header(files: Store, file: WrittenFile) -> dict[str, Any] | None:
    """The header of a safetensors file, or None if the file is not whole."""
    length = int.from_bytes(files.read(file.name, 0, HEADER_LENGTH_BYTES), "little")
    if not HEADER_LENGTH_BYTES < (start := HEADER_LENGTH_BYTES + length) <= file.size_bytes:
        return None
    try:
        header = dict(json.loads(files.read(file.name, HEADER_LENGTH_BYTES, start)))
        end = max(each["data_offsets"][1] for each in header.values() if "data_offsets" in each)
        return header if start + end == file.size_bytes else None
    except (ValueError, TypeError, LookupError):
        return None


def _written_files(files: Store, first_attempt: int) -> tuple[list[WrittenFile], list[WrittenFile]]:
    """The checkpoints and the shards, each in order of position and then of attempt."""
    checkpoints, shards = list[WrittenFile](), list[WrittenFile]()
    for name, size_bytes, _ in files.entries():
        match = WRITTEN.fullmatch(name)
        if match and not match["partial"] and (attempt := int(match["attempt"])) >= first_attempt:
            file = WrittenFile(int(match["position"]), attempt, name, size_bytes)
            (checkpoints if match["kind"] == "checkpoint-" else shards).append(file)
    return sorted(checkpoints), sorted(shards)


def _shards_up_to(step: int, files: Store, written: list[WrittenFile], draw: int) -> list[Shard]:
    # An attempt writes a draw again only if none before it committed that draw, so the last wins.
    by_first_draw, shards = {file.position: file for file in written}, []
    while (file := by_first_draw.get(draw)) and (header := read_header(files, file)):
        if (steps := json.loads(header["__metadata__"]["steps"]))[0] > step:
            break
        sha256, checksums = _digests(files, file)
        shards.append(Shard(draw, steps, file.size_bytes, sha256, file.attempt, checksums))
        draw += len(steps)
    return shards


def _digests(files: Store, file: WrittenFile) -> tuple[str, str]:
    """Its SHA-256, and the checksums of its blocks."""
    sha256, checksums = hashlib.sha256(), []
    for start in range(0, file.size_bytes, READ_AT_ONCE_BYTES):
        sha256.update(part := files.read(file.name, start, start + READ_AT_ONCE_BYTES))
        checksums.append(block_checksums(part))
    return sha256.hexdigest(), "".join(checksums)


def _in_words(steps: list[int]) -> str:
    return f"{len(steps):,} draws, of steps {steps[0]:,} to {steps[-1]:,}" if steps else "no draw"
