"""Reads the metadata of a downloaded posterior, and checks it against the file's arrays."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, Json, ValidationError, ValidationInfo, field_validator
from safetensors import SafetensorError, safe_open

from bnode.posterior.export.export import FORMAT, FORMAT_VERSION
from bnode.posterior.storage.manifest import DrawLayout, Manifest, SeriesManifest
from bnode.posterior.storage.shards import safetensors_type
from bnode.spec.presets import task_name

OTHER_DOWNLOADS = {b"PK\x03\x04": "an npz", b"\x89HDF\r\n": "a NetCDF"}
MANIFESTS: dict[str, type[DrawLayout]] = {"network": Manifest, "dynamics": SeriesManifest}


class Contents(BaseModel):
    """An export's metadata, each entry of which is JSON text."""

    format_version: int
    spec: Json[dict[str, Any]]
    manifest: Json[DrawLayout]
    chains: Json[list[int]]
    steps: Json[list[int]]
    warnings: Json[list[str]]

    @field_validator("manifest")
    @classmethod
    def _as_its_task_reads_it(cls, layout: DrawLayout, info: ValidationInfo) -> DrawLayout:
        return MANIFESTS.get(str(task_name(info.data.get("spec"))), DrawLayout).of(layout)


def read_contents(path: Path) -> Contents:
    """Any file but a whole safetensors download is a ValueError that says what to do."""
    metadata, tensors = _read_header(path)
    if metadata.get("format") != FORMAT:
        raise ValueError(f"{path} is not a bnode posterior: get one with `bnode download`.")
    version = metadata.get("format_version", "")
    if version.isdecimal() and int(version) > FORMAT_VERSION:
        raise ValueError(f"{path} was written by a newer bnode: upgrade to open it.")
    try:
        contents = Contents.model_validate(metadata)
    except ValidationError as error:
        entry = error.errors()[0]["loc"][0]
        raise ValueError(f"{path} has a damaged {entry!r} entry: download it again.") from None
    leading, shapes = (len(contents.chains), len(contents.steps)), contents.manifest.parameters
    stored_as = safetensors_type(contents.manifest.dtype)
    for name, found in tensors.items():
        if name not in shapes or found != (stored_as, (*leading, *shapes[name])):
            raise ValueError(
                f"{name} in {path} is {found[0]} {list(found[1])}, which is not what the file's "
                "metadata describes: download it again, selecting draws there rather than by hand."
            )
    return contents


def _read_header(path: Path) -> tuple[dict[str, str], dict[str, tuple[str, tuple[int, ...]]]]:
    # safetensors reports a folder as "No such device", and an unreadable file as a missing one.
    with path.open("rb") as file:
        head = file.read(8)
    for signature, kind in OTHER_DOWNLOADS.items():
        if head.startswith(signature):
            raise ValueError(
                f"{path} is {kind} file, which is for other tools: download the safetensors file "
                "instead, as `bnode download JOB_ID` does."
            )
    try:
        with safe_open(path, framework="numpy") as file:
            parts = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
            tensors = {name: (p.get_dtype(), tuple(p.get_shape())) for name, p in parts.items()}
            return file.metadata() or {}, tensors
    except SafetensorError as error:
        raise ValueError(
            f"{path} is not a whole safetensors file ({error}): download it again."
        ) from None
