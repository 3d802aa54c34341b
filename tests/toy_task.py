"""A third kind of job, as another package would offer it: coins' biases, given their tosses."""

import numpy as np
from scipy.special import expit, log_expit, logit

from bnode.posterior.storage.manifest import DrawLayout
from bnode.spec.job import BaseSpec, ResolvedJob
from bnode.spec.run_length import resolve_spec
from bnode.spec.sampling import Nuts
from bnode.tasks.task import Task


class CoinSpec(BaseSpec):
    heads: list[int]
    """For each coin."""
    tosses: int
    sampler: Nuts


class Coins:
    """A `Model`. Each bias has a flat prior, and the position holds their logits."""

    def __init__(self, spec):
        self.heads = np.array(spec.heads)
        self.tails = spec.tosses - self.heads
        self.shapes = {"bias": self.heads.shape}

    def init(self, generator):
        return generator.uniform(-2, 2, self.heads.shape)

    def value_and_grad(self, position, batch):
        heads, tails = self.heads + 1, self.tails + 1  # With the logit's Jacobian.
        value = heads @ log_expit(position) + tails @ log_expit(-position)
        return float(value), heads - (heads + tails) * expit(position)

    def draw(self, position):
        return expit(position)

    def pointwise_log_likelihood(self, draw, batch):
        return self.heads * np.log(draw) + self.tails * np.log1p(-draw)


class CoinTask(Task):
    spec_type = CoinSpec

    def resolve(self, document, catalog, has_gpu=False):
        spec = resolve_spec(CoinSpec, document)
        return ResolvedJob(spec=spec, parameter_count=len(spec.heads))

    def build(self, spec, data, device, observer, shards):
        # These load torch, which the API process does without.
        from bnode.samplers.adaptation.windows import WindowAdaptation
        from bnode.samplers.mcmc.nuts import NUTS
        from bnode.training.chains.pool import Chain, ChainPool
        from bnode.training.observer import Setup

        model, sampler = Coins(spec), WindowAdaptation(NUTS(), warm_up=spec.run.burn_in)
        chains = [Chain(model, sampler, spec.run.seed, n) for n in range(spec.sampler.chains)]
        layout = DrawLayout(chains=len(chains), parameters=model.shapes)
        return Setup(spec, layout), ChainPool(chains, observer.should_stop)

    def report(self, spec, data, device, builder):
        model = Coins(spec)
        return builder.evaluate_parameters(
            lambda draw: model.value_and_grad(logit(draw["bias"]), None)[0]
        )


def install(folder):
    """Writes the package's record. With `folder` on Python's path, bnode finds the task."""
    (record := folder / "coins-1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: coins\nVersion: 1\n")
    (record / "entry_points.txt").write_text("[bnode.tasks]\ncoins = toy_task:CoinTask\n")
    (folder / "toy_task.py").symlink_to(__file__)
    return folder
