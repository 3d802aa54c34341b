"""What moves a job's MCLMC chains, and the plain way to do so, which suits any network."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from bnode.data.arrays import Examples
from bnode.models.network.model import Batch, NetworkModel
from bnode.posterior.report.inputs import Check
from bnode.samplers.mcmc.mclmc import MCLMC, MclmcState, TensorDensity
from bnode.solvers import SolverError


class Walk(NamedTuple):
    """All that an integrator reads and moves. The first axis of each tensor is the chain."""

    state: MclmcState
    """Its log density is in float64."""
    sampler: MCLMC
    totals: Tensor
    """In float64, the sum of the chain's energy errors, and how many of its moves diverged."""
    keys: Tensor
    """The seed of the chain's noise. With the number of a move, it settles that move's noise."""


class Integrator(Protocol):
    device: torch.device
    """Where the tensors of its `Walk` have to be."""

    def density(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """The log density of each chain, in float64, and its gradient."""
        ...

    def advance(self, walk: Walk, steps: range, substeps: int) -> Tensor:
        """Moves the state and the totals in place, by `substeps` moves for each of `steps`.

        Gives each step's log density, gradient norm and share of both totals: [chain, step, 4].
        """
        ...


class ExactDensity:
    """A network's log density on the whole training split, which it takes a piece at a time.

    The network is in eval mode, since a sampler that watches the energy needs one fixed function.
    """

    def __init__(
        self, model: NetworkModel, train: Examples, piece: int, temperature: float, check: Check
    ) -> None:
        self._model, self._train, self._temperature, self._check = model, train, temperature, check
        self._rows = [slice(at, at + piece) for at in range(0, len(train.labels), piece)]
        self._only = self._read(self._rows[0]) if len(self._rows) == 1 else None

    def __call__(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        values, gradients = zip(*map(self._at, positions), strict=True)
        return torch.stack(values) / self._temperature, torch.stack(gradients) / self._temperature

    def _at(self, position: Tensor) -> tuple[Tensor, Tensor]:
        model = self._model
        value, gradient = model.prior.log_density(position), model.prior.gradient(position)
        for rows in self._rows:
            self._check()
            try:
                with model.predicting():
                    found = model.log_likelihood_and_grad(position, self._only or self._read(rows))
            except (SolverError, FloatingPointError):
                return value - torch.inf, gradient
            value, gradient = value + found[0], gradient + found[1]
        return value, gradient

    def _read(self, rows: slice) -> Batch:
        inputs, labels = (torch.tensor(it[rows], device=self._model.device) for it in self._train)
        return Batch(inputs, labels, len(labels))


class PlainIntegrator:
    def __init__(self, density: TensorDensity, device: torch.device) -> None:
        self._density, self.device = density, device

    def density(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        return self._density(positions)

    def advance(self, walk: Walk, steps: range, substeps: int) -> Tensor:
        state, keys, rows = walk.state, walk.keys.tolist(), []
        for step in steps:
            sums = torch.zeros_like(walk.totals)
            for move in range((step - 1) * substeps, step * substeps):
                state, info = walk.sampler.step(state, self._density, partial(noise, keys, move))
                sums += torch.stack(info, dim=1)
            walk.totals.add_(sums)
            rows.append(torch.column_stack([state.log_density, state.gradient.norm(dim=1), sums]))
        for held, moved in zip(walk.state, state, strict=True):
            held.copy_(moved)
        return torch.stack(rows, dim=1)


def noise(keys: Sequence[int], move: int, like: Tensor) -> Tensor:
    """Each chain's standard normal numbers for that move, shaped [chain, parameter]."""
    rows = [np.random.default_rng([key, move]).standard_normal(like.shape[1]) for key in keys]
    return torch.from_numpy(np.stack(rows)).to(like)
