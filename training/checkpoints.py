"""The state of a job's chains as a safetensors file, from which the job can go on."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar, cast

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor

from bnode.training.failures import JobError

FORMAT = "bnode-checkpoint"
# Version 2 adds the state of a network's tuners, and its buffers. Version 3 serves every kind of
# job, and takes the place of bnode-series-checkpoint, which had versions 1 and 2.
FORMAT_VERSION = 3
LENGTH_BYTES = 8

State = dict[str, Tensor]
"""Tensors on the host. The names of chain 0 begin with `0.`, and `step` holds the steps done."""

Structure = TypeVar("Structure")


def encode(state: State, device: torch.device) -> bytes:
    metadata = {"format": FORMAT, "format_version": FORMAT_VERSION, "device": device.type}
    metadata["step"] = int(state["step"])
    return save(state, {key: str(value) for key, value in metadata.items()})


def decode(checkpoint: bytes) -> tuple[State, str]:
    """The state, and the type of the device that it was taken on."""
    length = int.from_bytes(checkpoint[:LENGTH_BYTES], "little")
    metadata = json.loads(checkpoint[LENGTH_BYTES : LENGTH_BYTES + length])["__metadata__"]
    if int(metadata["format_version"]) > FORMAT_VERSION:
        raise JobError("The job's checkpoint was written by a newer bnode: upgrade to resume it.")
    state = load(checkpoint) | {"step": torch.tensor(int(metadata["step"]))}
    return state, metadata.get("device", "cpu")


def move(state: State, device: torch.device) -> State:
    """A CPU and a GPU have different generators, so each one's state seeds a new generator."""

    def reseeded(generator: Tensor) -> Tensor:
        seed = int.from_bytes(hashlib.sha256(generator.numpy().data).digest()[:8])
        return torch.Generator(device).manual_seed(seed).get_state()

    return {
        name: reseeded(part) if name.partition(".")[2] == "generator" else part
        for name, part in state.items()
    }


def prefixed(prefix: object, state: Mapping[str, Tensor]) -> State:
    return {f"{prefix}.{name}": part for name, part in state.items()}


def under(prefix: object, state: State) -> State:
    """The inverse of `prefixed`, for one of the parts of a state."""
    start = f"{prefix}."
    return {name.removeprefix(start): it for name, it in state.items() if name.startswith(start)}


def flatten(structure: object) -> State:
    """Copies the arrays and numbers within a dataclass or named tuple, under their dotted names."""
    state = State()
    for name, part in _fields(structure).items():
        if _fields(part):
            state |= prefixed(name, flatten(part))
        elif part is not None:
            state[name] = torch.from_numpy(np.asarray(part).copy(order="C"))
    return state


def unflatten(like: Structure, state: State) -> Structure:
    """The inverse of `flatten`. `like` gives the types, and the values that `state` lacks."""
    changes: dict[str, Any] = {}
    for name, part in _fields(like).items():
        if _fields(part):
            changes[name] = unflatten(part, under(name, state))
        elif name in state and isinstance(part, Tensor | np.ndarray):
            changes[name] = (
                state[name].clone() if torch.is_tensor(part) else state[name].numpy().copy()
            )
        elif name in state:
            changes[name] = state[name].tolist()
    whole: Any = like
    return cast(
        Structure, replace(whole, **changes) if is_dataclass(like) else whole._replace(**changes)
    )


def _fields(structure: Any) -> dict[str, Any]:
    if is_dataclass(structure):
        return {field.name: getattr(structure, field.name) for field in fields(structure)}
    return dict(structure._asdict()) if hasattr(structure, "_asdict") else {}
