"""Microcanonical Langevin Monte Carlo, in plain PyTorch.

Robnik, De Luca, Silverstein and Seljak (2023), Microcanonical Hamiltonian Monte Carlo, and Robnik
and Seljak (2024), Fluctuation without Dissipation: Microcanonical Langevin Monte Carlo.

Every tensor may have leading axes, so that many chains take their step at once.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

# The share of a step in each of its outer kicks, which gives the least error (McLachlan, 1995).
OUTER_KICK = 0.1931833275037836
# A step whose energy changes by more than this has diverged: it has left the true trajectory.
DIVERGENT_ERROR = 1000.0
# The energy error to allow for in a chain that is not tuned yet, and may be far from the posterior.
LOOSE_ERROR = 0.25
# An adjusted step scales its moves at random between these, so that it gets through sharp places.
LEAST_FACTOR, MOST_FACTOR = 0.4, 1.2
# It keeps its direction for this share of the memory. Rejections turn a chain round sooner anyway,
# but only noise changes how widely it swings in a stiff direction, as a prediction does.
ADJUSTED_MEMORY = 0.3

TensorDensity = Callable[[Tensor], tuple[Tensor, Tensor]]
"""From positions [..., parameter] to their log densities [...], and the gradients of those."""
Noise = Callable[[Tensor], Tensor]
"""Gives standard normal numbers, shaped like its argument."""


def error_limit(parameters: int, energy_error: float = LOOSE_ERROR) -> float:
    """A move whose energy changes by more is undone: by about four deviations of that change.

    A network's curvature has rare peaks. Each move that is let through one heats the chain, and
    together they would make its predictions a tenth too wide.
    """
    return min(DIVERGENT_ERROR, math.sqrt(10 + 16 * parameters * energy_error))


class MclmcState(NamedTuple):
    position: Tensor
    velocity: Tensor
    """Of length 1."""
    gradient: Tensor
    log_density: Tensor


class MclmcInfo(NamedTuple):
    energy_error: Tensor
    """The square of the step's change in energy, up to `error_limit`, for each parameter."""
    diverging: Tensor


@dataclass(frozen=True)
class MCLMC:
    """A `Sampler` that moves at a constant speed, and turns toward higher density.

    Choose it for a network whose exact gradient is affordable. A step takes two gradients and is
    never rejected for a small error, so the step size biases the draws. The mean `energy_error`
    measures that bias, and `MclmcTuner` holds it down. It needs two parameters or more.
    """

    step_size: Tensor
    """ε: how far a step goes, shaped [...]."""
    memory: Tensor
    """L: how far a chain goes before it has forgotten its direction, shaped [...]."""
    scales: Tensor
    """The unit in which each parameter counts toward a distance, shaped [..., parameter]."""
    energy_error: float = LOOSE_ERROR
    """The most that the mean `energy_error` is tuned to be, which sets the `error_limit`."""

    @property
    def tensors(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.step_size, self.memory, self.scales

    def init(self, position: Tensor, density: TensorDensity, generator: Noise) -> MclmcState:
        log_density, gradient = density(position)
        return MclmcState(position, _unit(generator(position)), gradient, log_density)

    def step(
        self, state: MclmcState, density: TensorDensity, generator: Noise
    ) -> tuple[MclmcState, MclmcInfo]:
        size = self.step_size[..., None]
        (position, velocity, gradient, log_density), error = self._move(state, density, size)
        count, error = position.shape[-1], error.abs().nan_to_num(math.inf)
        sound = error <= (limit := error_limit(count, self.energy_error))

        moved = sound[..., None]
        noise, kept = generator(velocity), torch.exp(-size / self.memory[..., None])
        stirred = kept * velocity + ((1 - kept**2) / count).sqrt() * noise
        following = MclmcState(
            torch.where(moved, position, state.position),
            _unit(torch.where(moved, stirred, noise)),
            torch.where(moved, gradient, state.gradient),
            torch.where(sound, log_density, state.log_density),
        )
        return following, MclmcInfo(error.clamp(max=limit) ** 2 / count, error > DIVERGENT_ERROR)

    def adjusted_step(
        self, state: MclmcState, density: TensorDensity, moves: int, uniform: Tensor, noise: Tensor
    ) -> tuple[MclmcState, Tensor, MclmcInfo]:
        """Several moves and then a Metropolis test, which leaves no bias.

        It also gives who passed the test, and the sum of the moves' energy errors. `uniform` is
        shaped [2, chain], for the size of the moves and for the test. A chain that fails it stays
        where it was, and turns round.
        """
        factor = MOST_FACTOR * torch.exp(uniform[0] * math.log(LEAST_FACTOR / MOST_FACTOR))
        size = (factor * self.step_size)[..., None]
        count, limit = noise.shape[-1], error_limit(noise.shape[-1], self.energy_error)
        moved, change = state, torch.zeros_like(state.log_density)
        errors, sound = torch.zeros_like(change), torch.ones_like(change, dtype=torch.bool)
        for _ in range(moves):
            moved, error = self._move(moved, density, size)
            change = change + error
            errors = errors + sound * error.abs().nan_to_num(limit).clamp(max=limit) ** 2 / count
            sound = sound & (torch.maximum(error.abs(), change.abs()) <= DIVERGENT_ERROR)
            # Where a chain has diverged, its density may be very slow to work out.
            moved = moved._replace(position=moved.position.masked_fill(~sound[..., None], math.nan))
        passed = sound & (change < -uniform[1].log())
        pairs = zip(moved, state._replace(velocity=-state.velocity), strict=True)
        state = MclmcState(*(torch.where(passed, new.t(), old.t()).t() for new, old in pairs))
        kept = torch.exp(-moves * size / (ADJUSTED_MEMORY * self.memory[..., None]))
        stirred = kept * state.velocity + ((1 - kept**2) / count).sqrt() * noise
        return state._replace(velocity=_unit(stirred)), passed, MclmcInfo(errors, ~sound)

    def _move(
        self, state: MclmcState, density: TensorDensity, size: Tensor
    ) -> tuple[MclmcState, Tensor]:
        """The state after one move of that size, and the change in energy."""
        position = state.position
        velocity, heat = self._kick(state.velocity, state.gradient, OUTER_KICK * size)
        for share in (1 - 2 * OUTER_KICK, OUTER_KICK):
            position = position + size / 2 * self.scales * velocity
            log_density, gradient = density(position)
            velocity, gained = self._kick(velocity, gradient, share * size)
            heat = heat + gained
        moved = MclmcState(position, velocity, gradient, log_density)
        return moved, heat - (log_density - state.log_density)

    def _kick(self, velocity: Tensor, gradient: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
        """The velocity turned toward the gradient, and the gain in kinetic energy."""
        force, freedom = self.scales * gradient, velocity.shape[-1] - 1
        strength = force.norm(dim=-1, keepdim=True).clamp(min=torch.finfo(force.dtype).tiny)
        along = (velocity * force).sum(dim=-1, keepdim=True) / strength
        turn = size * strength / freedom
        lost, excess = -torch.expm1(-turn), (1 - along) * torch.expm1(-2 * turn) / 2
        turned = lost * (2 - lost + along * lost) / 2 * force / strength + (1 - lost) * velocity
        return turned / (1 + excess), freedom * (turn + excess.log1p())[..., 0]


def _unit(vectors: Tensor) -> Tensor:
    return torch.nn.functional.normalize(vectors, dim=-1)
