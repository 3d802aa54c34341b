"""The update rule of the Bayesian neural ODE paper's MNIST script."""

from torch import Generator, Tensor

from bnode.samplers.kernel import State, standard_normal


class LegacySGLD:
    """θ ← θ − (ε/2) g + ε ξ, with g the gradient of the mean loss alone and ξ standard normal.

    From the script of Dandekar et al. (arXiv 2012.07244). Its noise is ε, not √ε, and it has no
    prior, so it samples no posterior: its temperature is Nε, and drifts with the schedule.
    Choose it only to reproduce that script.
    """

    def init(self, position: Tensor) -> State:
        return State(position)

    def step(
        self, state: State, gradient: Tensor, step_size: float | Tensor, generator: Generator
    ) -> State:
        noise = standard_normal(state.position, generator)
        return State(state.position + step_size * noise.sub(gradient, alpha=0.5))
