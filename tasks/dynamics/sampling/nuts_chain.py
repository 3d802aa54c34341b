"""A chain of NUTS. To it, a solve that fails is a point of no density, which it never moves to."""

import numpy as np
from numpy.random import Generator

from bnode.samplers.adaptation.windows import Averaging, Moments
from bnode.samplers.mcmc.nuts import NUTS, NutsState
from bnode.solvers.dynamics.program import Floats
from bnode.spec.sampling import Nuts
from bnode.tasks.dynamics.sampling.chain import Arrays, Chain, Metrics
from bnode.tasks.dynamics.sampling.hopping import hop
from bnode.tasks.dynamics.starting.modes import Modes
from bnode.tasks.dynamics.target import DynamicsModel


class NutsChain(Chain):
    def __init__(
        self, target: DynamicsModel, number: int, modes: Modes | None, sampler: Nuts
    ) -> None:
        super().__init__(target, number, modes)
        self._nuts = NUTS(
            target.follow,
            warm_up=target.spec.run.burn_in,
            target_acceptance=sampler.target_acceptance,
            max_depth=sampler.max_depth,
            dense=sampler.mass == "dense",
        )

    @property
    def position(self) -> Floats:
        return self._now.position

    def begin(self, position: Floats) -> None:
        density, gradient = self.target(position)
        self._now = self._nuts.init(position, gradient, density)
        self._mode = int(self.modes.log_claims(position).argmax()) if self.modes else 0

    def _move(self, step: int, generator: Generator) -> tuple[float, Floats, Metrics]:
        moved, transition = self._nuts.step(self._now, step, generator)
        if self.modes:
            self._mode, moved = hop(
                self.target, self.modes, self._mode, self._now, moved, generator
            )
        self._now = moved
        deepest = {"reached_max_depth": transition.tree_depth == self._nuts.max_depth}
        return self._now.log_density, self._now.gradient, transition._asdict() | deepest

    def _state(self) -> Arrays:
        now = self._now
        return {
            "position": now.position,
            "gradient": now.gradient,
            "factor": now.factor,
            "mean": now.moments.mean,
            "squares": now.moments.squares,
            "averaging": np.array(now.averaging, float),
            "numbers": np.array([now.log_density, now.step_size, now.moments.seen]),
            "mode": np.array(self._mode),
        }

    def _set_state(self, state: Arrays) -> None:
        density, step_size, count = state["numbers"].tolist()
        self._mode = int(state.get("mode", 0))
        self._now = NutsState(
            state["position"],
            state["gradient"],
            density,
            step_size,
            state["factor"],
            Averaging(*state["averaging"].tolist()),
            Moments(count, state["mean"], state["squares"]),
        )
