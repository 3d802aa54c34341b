"""The chains of a dynamics job: where they start, and what they count for the report."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from bnode.models.dynamics.model import DynamicsModel
from bnode.posterior.report.inputs import ReportInputs
from bnode.posterior.report.schema import Mode, Transitions
from bnode.samplers.adaptation.windows import WindowAdaptation
from bnode.samplers.kernel import MomentumKernel
from bnode.samplers.mcmc.nuts import NUTS, NutsState
from bnode.samplers.sampler import Floats
from bnode.spec.sampling import Mclmc, Nuts
from bnode.tasks.dynamics.sampling.batches import Batches
from bnode.tasks.dynamics.sampling.hopping import ModeHopping
from bnode.tasks.dynamics.sampling.langevin import ScaledLangevin, StuckError
from bnode.tasks.dynamics.starting.modes import Modes
from bnode.tasks.dynamics.starting.pilot import with_first_mass
from bnode.tasks.dynamics.starting.starts import find_starts
from bnode.training.chains.chains import Keep, Round
from bnode.training.chains.pool import Chain, ChainPool, Metrics, Purpose
from bnode.training.checkpoints import State, flatten, prefixed, under, unflatten
from bnode.training.failures import DivergedError
from bnode.training.monitoring.meter import meter_for, readings_of_round
from bnode.training.observer import Observer

TOTALS = ("diverging", "failed_solves", "acceptance_rate", "n_steps", "reached_max_depth")
# The most of a population's shared parameters whose correlations NUTS learns.
MAX_BLOCK = 40
# A series' data often bound a parameter from one side only, by a wall that needs finer steps.
REFINEMENTS = 6


@dataclass
class Tally:
    """What one chain has counted and measured since burn-in."""

    visits: Floats
    """How many of its draws lie in each mode."""
    probes: Floats
    """How often `ScaledLangevin.measure_heat` was called, and then the sum of its results."""
    totals: Floats = field(default_factory=lambda: np.zeros(len(TOTALS)))
    """The sum of each metric in `TOTALS`."""
    kinetic_temperatures: list[float] = field(default_factory=list)
    """One for each draw, if the kernel has momentum."""


class DynamicsChain(Chain):
    """To NUTS, a solve that fails is a point of no density, which it never moves to."""

    model: DynamicsModel

    def __init__(self, model: DynamicsModel, number: int, modes: Modes | None) -> None:
        spec, sampler, run = model.spec, model.spec.sampler, model.spec.run
        if isinstance(sampler, Nuts):
            shared = sum(not places.shape for places in model.layout.places.values())
            block = min(shared, MAX_BLOCK) if sampler.mass == "auto" else 0
            nuts = NUTS(
                1.0,
                sampler.max_depth,
                sampler.mass == "dense",
                model.follow,
                block,
                REFINEMENTS if model.layout.varying else 0,
            )
            adaptive = WindowAdaptation(nuts, run.burn_in, sampler.target_acceptance)
            chosen = ModeHopping(adaptive, modes) if modes else adaptive
            super().__init__(model, chosen, run.seed, number, model.observations)
        else:
            assert not isinstance(sampler, Mclmc)
            langevin = ScaledLangevin(sampler, run, model.observations)
            super().__init__(model, langevin, run.seed, number, model.observations)
            self.density = Batches(model)
        self._modes, self._kept_steps = modes, spec.kept_steps
        self.tally = Tally(np.zeros(len(modes or ())), np.zeros(2 + model.layout.size))

    def start(self, position: Floats) -> None:
        super().start(position)
        if self.model.layout.varying and isinstance(self.state, NutsState):
            self.state = with_first_mass(self.state, self.model)

    def step(self, step: int) -> Metrics:
        counts = self.model.problem.tally
        counts.fill(0)
        try:
            metrics = super().step(step)
        except StuckError as error:
            raise DivergedError(f"Chain {self.number} {error} Any draws so far are kept.") from None
        solves, calls, rejected, failed, *_ = counts[0].item()
        metrics |= {"nfe": calls / solves, "rejected_steps": rejected / solves}
        metrics["failed_solves"] = failed
        if step > self.model.spec.run.burn_in:
            self.tally.totals += [metrics.get(name, 0) for name in TOTALS]
        draw = bisect_left(self._kept_steps, step)
        if draw < len(self._kept_steps) and self._kept_steps[draw] == step:
            self._measure(draw)
        return metrics

    def state_dict(self) -> State:
        state = super().state_dict() | flatten(self.tally)
        if (approximation := self.model.problem.population.approximation).size:
            state["approximation"] = torch.tensor(approximation)
        return state

    def load_state_dict(self, state: State) -> None:
        if "approximation" in state:
            self.model.problem.population.approximation[:] = state["approximation"].numpy()
        super().load_state_dict(state)
        self.tally = unflatten(self.tally, state)

    def _measure(self, draw: int) -> None:
        tally, sampler, state = self.tally, self.sampler, self.state
        if self._modes:
            tally.visits[self._modes.log_claims(state.position).argmax()] += 1
        if not isinstance(sampler, ScaledLangevin):
            return
        if isinstance(kernel := sampler.kernel, MomentumKernel):
            tally.kinetic_temperatures.append(float(kernel.kinetic_temperature(state.kernel)))
        if math.isqrt(draw) ** 2 == draw:  # A probe costs dozens of passes over the data.
            tally.probes += np.hstack([1, sampler.measure_heat(state, self.density)])


class DynamicsChains(ChainPool):
    chains: Sequence[DynamicsChain]

    def __init__(
        self, models: Sequence[DynamicsModel], device: torch.device, observer: Observer
    ) -> None:
        """The `models` solve on the `device`, and the samplers run on the CPU's threads."""
        self._models, self.device = models, device
        super().__init__(self._with_modes(None), observer.should_stop)
        self._gpu_meter = meter_for(device, observer.warn) if device.type == "cuda" else None

    def start(self) -> None:
        generators = [chain.generator(Purpose.START) for chain in self.chains]
        positions, modes = find_starts(self._models, generators, self)
        self.chains = self._with_modes(modes)
        self.each(lambda chain: chain.start(positions[chain.number]), self.chains)

    def advance(self, steps: range, keep: Keep) -> Round:
        taken = super().advance(steps, keep)
        if not (self._gpu_meter and taken.metrics):
            return taken
        readings = readings_of_round(self._gpu_meter, taken.metrics["loss"].shape)
        return taken._replace(metrics=readings | taken.metrics)

    def state_dict(self) -> State:
        return super().state_dict() | prefixed("modes", flatten(self.modes))

    def load_state_dict(self, state: State) -> None:
        modes = {name: part.numpy() for name, part in under("modes", state).items()}
        self.chains = self._with_modes(Modes(**modes) if modes else None)
        if "0.numbers" in state:
            state = _from_series_checkpoint(state, len(self.chains))
        super().load_state_dict(state)

    def report_inputs(self, *, final: bool) -> ReportInputs:
        tallies, sampler = [chain.tally for chain in self.chains], self.chains[0].sampler
        steps = max(1, self.done - self._models[0].spec.run.burn_in)
        totals = dict(zip(TOTALS, np.transpose([each.totals for each in tallies]), strict=True))
        counted = {name: totals[name].tolist() for name in ("diverging", "failed_solves")}
        inputs = ReportInputs(modes=self._visited_modes())
        if isinstance(sampler, ScaledLangevin):
            inputs.kinetic_temperatures = [list(each.kinetic_temperatures) for each in tallies]
            heats = (each.probes[1:] / (each.probes[0] or 1) for each in tallies)
            inputs.widenings = list(map(sampler.widening, heats))
        else:
            counted["reached_max_depth"] = totals["reached_max_depth"].tolist()
            counted |= {it: (totals[it] / steps).tolist() for it in ("acceptance_rate", "n_steps")}
        inputs.transitions = Transitions(steps=steps, **counted)
        return inputs

    def _with_modes(self, modes: Modes | None) -> list[DynamicsChain]:
        self.modes = modes
        return [DynamicsChain(model, number, modes) for number, model in enumerate(self._models)]

    def _visited_modes(self) -> list[Mode]:
        model, visits = self._models[0], np.array([chain.tally.visits for chain in self.chains])
        if not (self.modes and visits.any()):
            return []
        # A model with modes has no network, so its draws are in the order of its positions.
        shared = {name: int(at) for name, at in model.layout.places.items() if not at.shape}
        peaks, drawn = map(model.draw, self.modes.peaks), visits.T / visits.sum(axis=1)
        return [
            Mode(
                peak={name: values[at] for name, at in shared.items()},
                estimated_share=estimated,
                shares_of_draws=shares.tolist(),
            )
            for values, estimated, shares in zip(peaks, self.modes.shares, drawn, strict=True)
        ]


def _from_series_checkpoint(state: State, chains: int) -> State:
    """Renames the arrays of the format bnode-series-checkpoint, and unpacks its rows of numbers.

    Its version 1 lacks a Langevin chain's anchor, which is then the chain's position.
    """
    names = {name: f"kernel.{name}" for name in ("momentum", "friction", "mean_square", "weight")}
    names |= {"mean": "moments.mean", "squares": "moments.squares", "hessian": "tuning.hessian"}
    names |= {"anchor": "anchor.position", "anchor_gradient": "anchor.gradient"}
    names |= {"anchor_density": "anchor.log_density"}
    migrated = {"step": state["step"]}
    for number in range(chains):
        old = under(number, state)
        new = {names.get(name, name): part for name, part in old.items()} | {"steps": state["step"]}
        if "averaging" in old:
            new["log_density"], new["step_size"], new["moments.seen"] = old["numbers"]
            parts = ("centre", "seen", "shortfall", "average")
            new |= prefixed("averaging", dict(zip(parts, old["averaging"], strict=True)))
        else:
            new["log_density"], new["failures"] = (
                old["numbers"][0],
                old["numbers"][1].to(torch.int64),
            )
        if "tuning" in old:
            new["tuning.step_size"], new["tuning.means"] = old["tuning"][0], old["tuning"][1:]
        migrated |= prefixed(number, new)
    return migrated
