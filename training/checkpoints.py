"""A snapshot of a job's chains as a safetensors file, from which the job can go on.

The batches follow from the seed and the step, so the step stands for the order of the data.
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count, takewhile

import torch
from safetensors.torch import load, save

from bnode.posterior.storage.shards import Shard
from bnode.training.chains.graph import Snapshot
from bnode.training.chains.graph_chain import ChainSnapshot
from bnode.training.failures import JobError

FORMAT = "bnode-checkpoint"
# Version 2 adds the state of each chain's tuner, and its buffers.
FORMAT_VERSION = 2
LENGTH_BYTES = 8


@dataclass(frozen=True)
class Resumption:
    """What a job's earlier attempts left."""

    attempt: int = 1
    shards: Sequence[Shard] = ()
    """They may reach past the checkpoint. Those steps are taken again, but not stored again."""
    checkpoint: bytes | None = None


def encode(snapshot: Snapshot) -> bytes:
    tensors: dict[str, torch.Tensor] = {}
    for number, chain in enumerate(snapshot.chains):
        tensors |= {f"{number}.state.{index}": part for index, part in enumerate(chain.state)}
        tensors |= {f"{number}.buffers.{name}": part for name, part in chain.buffers.items()}
        tensors[f"{number}.generator"] = chain.generator
        tensors[f"{number}.loss_limit"] = torch.tensor(chain.loss_limit)
        tensors[f"{number}.halvings"] = torch.tensor(chain.halvings)
        tensors |= {f"{number}.tuning.{name}": part for name, part in chain.tuning.items()}
    metadata = {"format": FORMAT, "format_version": FORMAT_VERSION, "step": snapshot.step}
    metadata |= {"chains": len(snapshot.chains), "device": snapshot.device_type}
    return save(tensors, {key: str(value) for key, value in metadata.items()})


def read_metadata(checkpoint: bytes, newest_version: int) -> dict[str, str]:
    length = int.from_bytes(checkpoint[:LENGTH_BYTES], "little")
    metadata = json.loads(checkpoint[LENGTH_BYTES : LENGTH_BYTES + length])["__metadata__"]
    if int(metadata["format_version"]) > newest_version:
        raise JobError("The job's checkpoint was written by a newer bnode: upgrade to resume it.")
    return dict(metadata)


def decode(checkpoint: bytes) -> Snapshot:
    metadata, tensors = read_metadata(checkpoint, FORMAT_VERSION), load(checkpoint)

    def under(prefix: str) -> dict[str, torch.Tensor]:
        found = (item for item in tensors.items() if item[0].startswith(prefix))
        return {name.removeprefix(prefix): part for name, part in found}

    def chain(number: int) -> ChainSnapshot:
        names = takewhile(tensors.__contains__, (f"{number}.state.{index}" for index in count()))
        return ChainSnapshot(
            state=[tensors[name] for name in names],
            buffers=under(f"{number}.buffers."),
            generator=tensors[f"{number}.generator"],
            loss_limit=float(tensors[f"{number}.loss_limit"]),
            halvings=int(tensors[f"{number}.halvings"]),
            tuning=under(f"{number}.tuning."),
        )

    chains = list(map(chain, range(int(metadata["chains"]))))
    return Snapshot(int(metadata["step"]), metadata["device"], chains)


def move(snapshot: Snapshot, device: torch.device) -> Snapshot:
    """A CPU and a GPU have different generators, so each stream's state seeds a new stream."""

    def reseed(chain: ChainSnapshot) -> ChainSnapshot:
        seed = int.from_bytes(hashlib.sha256(chain.generator.numpy().data).digest()[:8])
        return chain._replace(generator=torch.Generator(device).manual_seed(seed).get_state())

    return Snapshot(snapshot.step, device.type, list(map(reseed, snapshot.chains)))
