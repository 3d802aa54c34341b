"""Small jobs on the digits, and an observer that remembers everything."""

from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import torch

from bnode.data.catalog import Catalog
from bnode.data.splits import load_splits
from bnode.posterior.export.export import Export
from bnode.posterior.export.selection import Selection
from bnode.posterior.report.inputs import ReportInputs, StoppedError
from bnode.posterior.storage.stored_draws import StoredDraws
from bnode.posterior.stores import LocalStore
from bnode.spec.document import merge
from bnode.spec.network.resolve import resolve
from bnode.tasks.network.build import first_model
from bnode.tasks.running import Sampled, draw_samples, run_job
from bnode.training.chains.group import ChainGroup
from bnode.training.checks.environment import open_device
from bnode.training.loop import Resumption
from bnode.training.observer import Observer
from bnode.training.tuning.plan import SamplingPlan
from bnode.training.writing import writer

BUILT_IN = Catalog(*[Path(__file__).with_name("no-data")] * 2)
POOLED = [{"type": "max_pool", "size": 4}, {"type": "flatten"}]
LOGITS = {"type": "dense", "units": 10}
LINEAR_MODEL = {"layers": [*POOLED, LOGITS]}
# This prior's curvature makes SGLD blow up by a tenth a step at that step size, but not at half.
UNSTABLE = {"model": LINEAR_MODEL, "prior": {"scale": 0.001}}
UNSTABLE_SIZE = 2.1 * 1293 * 0.001**2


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
    """The chains that the job would start with, and the first one's network."""
    splits = splits or splits_for(spec.data)
    numbers, device, train = range(spec.sampler.chains), open_device(device), train or splits.train
    models = [first_model(spec, splits, device, number) for number in numbers]
    plan = SamplingPlan(spec, models[0], len(train.labels))
    return ChainGroup(plan, models, train), models[0].network


def eager_positions(group, steps, chain=0):
    """The position after each step, with no launcher, loop or writer in between."""
    positions = []
    for step in range(1, steps + 1):
        group.adapt()
        group.begin_round(range(step, step + 1))
        group.step()
        group.end_round()
        positions.append(group.positions[chain].to("cpu", copy=True))
    return torch.stack(positions).numpy()


def limit_shards(monkeypatch, spec, draws):
    """Shards of so many draws, sent only when full."""
    draw_bytes = sum(position.nbytes for position in new_chain(spec)[0].positions)
    monkeypatch.setattr(writer, "SHARD_BYTES", draws * draw_bytes)
    monkeypatch.setattr(writer, "SHARD_SECONDS", float("inf"))


def evaluate(job, device="cpu"):
    """The final report on the draws that the job's observer was told of. None if it stops."""
    with suppress(StoppedError):
        return final_report(Sampled(job.stored, ReportInputs(), job.spec), job.splits, job, device)


def final_report(sampled, data, observer, device="cpu"):
    return run_job(sampled.spec, data, torch.device(device), lambda *_: sampled, observer, 0)[1]


class Job(Observer):
    def __init__(self, spec, folder, device="cpu", stop_after=float("inf"), splits=None):
        self.spec, self.folder, self.device, self.stop_after = spec, folder, device, stop_after
        self.store, self.splits = LocalStore(folder), splits or splits_for(spec.data)
        self.warnings, self.rounds, self.shards, self.steps_done = [], [], [], 0
        self.divergences, self.checkpoints, self.attempt, self.setup = [], {}, 0, None

    def run(self):
        """Called again, it goes on from the last checkpoint."""
        self.attempt += 1
        checkpoint = self.checkpoints.get(max(self.checkpoints, default=None))
        earlier = Resumption(self.attempt, list(self.shards), checkpoint)
        self.sampled, device = None, open_device(self.device)
        with suppress(StoppedError):
            self.sampled = draw_samples(self.spec, self.splits, device, self.store, self, earlier)
        return self

    def started(self, setup):
        self.setup = setup

    def warn(self, message):
        self.warnings.append(message)

    def steps_taken(self, first_step, metrics):
        while self.rounds and self.rounds[-1][0] >= first_step:
            self.rounds.pop()
        self.rounds.append((first_step, metrics))
        self.steps_done = first_step + metrics["loss"].shape[1] - 1

    def diverged(self, divergence):
        if divergence not in self.divergences:
            self.divergences.append(divergence)

    def checkpoint_taken(self, step, checkpoint):
        self.checkpoints[step] = checkpoint

    def shards_written(self, *shards):
        self.shards += shards

    def should_stop(self):
        return self.steps_done >= self.stop_after

    @property
    def widenings(self):
        return self.sampled.inputs.widenings

    @property
    def metrics(self):
        return self.metrics_of(0)

    def metrics_of(self, chain):
        rounds = [metrics for _, metrics in self.rounds]
        return {name: np.concatenate([r[name][chain] for r in rounds]) for name in rounds[0]}

    @property
    def stored(self):
        """What the observer was told of, which is all that is known of a job that failed."""
        return StoredDraws(self.store, self.setup.manifest, self.shards)

    def flat_draws(self, chain=0):
        names = self.setup.manifest.parameters
        draws = self.stored.read(range(self.stored.count), [chain])
        return np.array([np.concatenate([draw[name].ravel() for name in names]) for draw in draws])

    def download(self, path, **selected):
        everything = {
            "chains": range(self.spec.sampler.chains),
            "draws": range(self.stored.count),
            "parameters": list(self.setup.manifest.parameters),
        }
        spec, caveats = self.spec.model_dump(mode="json"), self.spec.sampler.caveats()
        export = Export(self.stored, Selection(**everything | selected), spec, caveats)
        path.write_bytes(b"".join(export.read(0, export.size_bytes)))
        return path
