"""Small jobs on the digits, and an observer that remembers everything."""

from functools import cache
from pathlib import Path

import numpy as np
import torch

from bnode.data.catalog import Catalog
from bnode.data.splits import load_splits
from bnode.posterior.export import Export, Selection
from bnode.posterior.shards import StoredDraws
from bnode.spec.resolve import merge, resolve
from bnode.training import outbox
from bnode.training.chain import Chain
from bnode.training.environment import open_device
from bnode.training.sampling import draw_samples, first_network

BUILT_IN = Catalog(*[Path(__file__).with_name("no-data")] * 2)
POOLED = [{"type": "max_pool", "size": 4}, {"type": "flatten"}]
LOGITS = {"type": "dense", "units": 10}
LINEAR_MODEL = {"layers": [*POOLED, LOGITS]}


def ode_model(depth=1, **solver):
    hidden = {"type": "dense", "units": 16, "activation": "tanh"}
    block = {"type": "ode", "field": [hidden] * depth, "solver": solver}
    return {"layers": [*POOLED, hidden, block, LOGITS]}


def small_spec(describe=BUILT_IN.describe, **overrides):
    document = {
        "data": {"dataset": "digits", "batch_size": 16},
        "model": ode_model(),
        "sampler": {"type": "sgld", "step_size": 0.05},
        "run": {"steps": 12, "burn_in": 0, "thin": 1},
    }
    return resolve(merge(document, overrides), describe)


@cache
def splits_for(data):
    return load_splits(data, BUILT_IN)


def new_chain(spec, device="cpu", train=None, splits=None):
    """The chain that the job would start with, and its network."""
    splits = splits or splits_for(spec.data)
    network = first_network(spec, splits)
    return Chain(spec, network.to(open_device(device)), train or splits.train), network


def eager_positions(chain, steps):
    """The position after each step, with no launcher, loop or outbox in between."""
    positions = []
    for step in range(1, steps + 1):
        chain.begin_round(range(step, step + 1))
        chain.step()
        positions.append(chain.position.to("cpu", copy=True))
    return torch.stack(positions).numpy()


def limit_slabs(monkeypatch, spec, draws):
    """Slabs of so many draws, sent only when full."""
    monkeypatch.setattr(outbox, "SLAB_BYTES", draws * new_chain(spec)[0].position.nbytes)
    monkeypatch.setattr(outbox, "SLAB_SECONDS", float("inf"))


class Job:
    def __init__(self, spec, folder, device="cpu", stop_after=float("inf"), splits=None):
        self.spec, self.folder, self.device, self.stop_after = spec, folder, device, stop_after
        self.splits = splits or splits_for(spec.data)
        self.warnings, self.rounds, self.shards, self.steps_done = [], [], [], 0

    def run(self):
        self.returned = draw_samples(
            self.spec, self.splits, open_device(self.device), self.folder, self
        )
        return self

    def started(self, setup):
        self.setup = setup

    def warn(self, message):
        self.warnings.append(message)

    def steps_taken(self, metrics):
        self.rounds.append(metrics)
        self.steps_done += len(metrics["loss"])

    def shard_written(self, shard):
        self.shards.append(shard)

    def should_stop(self):
        return self.steps_done >= self.stop_after

    @property
    def metrics(self):
        return {name: np.concatenate([r[name] for r in self.rounds]) for name in self.rounds[0]}

    @property
    def stored(self):
        """What the observer was told of, which is all that is known of a job that failed."""
        return StoredDraws(self.folder, self.setup.manifest, self.shards)

    def flat_draws(self):
        names, draws = self.setup.manifest.parameters, self.stored.read(range(self.stored.count))
        return np.array([np.concatenate([draw[name].ravel() for name in names]) for draw in draws])

    def download(self, path, **selected):
        everything = {
            "chains": [0],
            "draws": range(self.stored.count),
            "parameters": list(self.setup.manifest.parameters),
        }
        spec, caveats = self.spec.model_dump(mode="json"), self.spec.sampler.caveats()
        export = Export(self.stored, Selection(**everything | selected), spec, caveats)
        path.write_bytes(b"".join(export.read(0, export.size_bytes)))
        return path
