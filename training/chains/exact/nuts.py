"""A network's chains of NUTS, each on a thread of the CPU, with its density wherever that runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from bnode.models.network.model import NetworkModel
from bnode.posterior.report.inputs import ReportInputs
from bnode.posterior.report.schema import Transitions
from bnode.samplers.adaptation.windows import WindowAdaptation
from bnode.samplers.mcmc.nuts import NUTS
from bnode.samplers.optimisers import Adam
from bnode.samplers.sampler import Density, Floats
from bnode.spec.dataset import Shape
from bnode.spec.job import BaseSpec
from bnode.spec.sampling import Nuts
from bnode.training.chains.pool import Chain, ChainPool, Metrics
from bnode.training.checkpoints import State

TOTALS = ("diverging", "acceptance_rate", "n_steps", "reached_max_depth")
# NUTS would spend its longest trajectories on the way down from the first weights.
ADAM_STEPS, ADAM_RATE = 300, 0.01
MOST_FOR_DENSE_MASS = 64


@dataclass(frozen=True)
class FlatNetwork:
    """A network as a `Chain` takes it: with positions in NumPy, and all the data at once."""

    network: NetworkModel
    density: Density
    first_weights: Tensor

    @property
    def shapes(self) -> Mapping[str, Shape]:
        return self.network.shapes

    def init(self, generator: Generator) -> Floats:
        state = sound = Adam().init(self.first_weights.double().cpu())
        for _ in range(ADAM_STEPS):
            value, gradient = self.density(state.position.numpy())
            if not np.isfinite(value):
                break
            sound, slope = state, -torch.from_numpy(gradient)
            state = Adam().step(state, slope, ADAM_RATE, torch.default_generator)
        return sound.position.numpy()

    def value_and_grad(self, position: Floats, batch: None) -> tuple[float, Floats]:
        return self.density(position)

    def draw(self, position: Floats) -> Floats:
        flat = self.network.draw(torch.from_numpy(position).to(self.network.position))
        return flat.cpu().numpy()


class NutsChain(Chain):
    def __init__(self, spec: BaseSpec, model: FlatNetwork, number: int, examples: int) -> None:
        sampler, few = cast(Nuts, spec.sampler), len(model.first_weights) <= MOST_FOR_DENSE_MASS
        nuts = NUTS(
            1.0, sampler.max_depth, few if sampler.mass == "auto" else sampler.mass == "dense"
        )
        adaptive = WindowAdaptation(nuts, spec.run.burn_in, sampler.target_acceptance)
        super().__init__(model, adaptive, spec.run.seed, number, examples)  # type: ignore[arg-type]
        self.burn_in, self.totals = spec.run.burn_in, np.zeros(len(TOTALS))

    def step(self, step: int) -> Metrics:
        metrics = super().step(step)
        if step > self.burn_in:
            self.totals += [metrics[name] for name in TOTALS]
        return metrics

    def state_dict(self) -> State:
        return super().state_dict() | {"totals": torch.tensor(self.totals)}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.totals = state["totals"].numpy().copy()


class NutsChains(ChainPool):
    chains: Sequence[NutsChain]

    def report_inputs(self, *, final: bool) -> ReportInputs:
        steps = max(1, self.done - self.chains[0].burn_in)
        diverging, accepted, gradients, deepest = np.transpose([it.totals for it in self.chains])
        transitions = Transitions(
            steps=steps,
            diverging=diverging.tolist(),
            failed_solves=[0] * len(self.chains),
            acceptance_rate=(accepted / steps).tolist(),
            n_steps=(gradients / steps).tolist(),
            reached_max_depth=deepest.tolist(),
        )
        return ReportInputs(transitions=transitions)
