"""The precision of Laplace's approximation: the prior's, plus the generalised Gauss-Newton matrix.

See Daxberger et al. (2021), Laplace Redux: Effortless Bayesian Deep Learning.
"""

from collections.abc import Iterator
from typing import cast

import torch
from torch import Tensor

from bnode.data.arrays import Examples
from bnode.models.network.spec_model import SpecModel
from bnode.posterior.predict.network.drawn_network import TANGENT_STEP
from bnode.posterior.report.inputs import Check
from bnode.solvers.dense import Dense

PIECE_EXAMPLES, PIECE_VALUES = 1024, 1 << 24


@torch.no_grad()
def precision(model: SpecModel, train: Examples, whole: bool, check: Check) -> Tensor:
    """In float64, of all weights or of the last layer's, and then of any inferred log noises."""
    with model.predicting():
        shares = _whole_network if whole else _last_layer
        weights = cast(Tensor, sum(shares(model, train, check)))
    noises = sum(each.numel() for each in model.likelihood.parameters())
    matrix: Tensor = torch.block_diag(
        weights, 2 * len(train.labels) * torch.eye(noises).to(weights)
    )
    return matrix + model.prior.precisions(model.position)[-len(matrix) :].diag()


def _last_layer(model: SpecModel, train: Examples, check: Check) -> Iterator[Tensor]:
    """Each piece's share. The outputs are linear in this layer, whose bias follows its matrix."""
    *body, head = model.network.layers
    assert isinstance(head, Dense)
    places = torch.arange(head.out_features * (head.in_features + 1)).view(head.out_features, -1)
    order = torch.cat([places[:, :-1].flatten(), places[:, -1]])
    for inputs in _pieces(model, train, PIECE_EXAMPLES, check):
        features = model.network.prepare(inputs, None)
        for layer in body:
            features = layer(features)
        information = model.likelihood.information(head(features)).double()
        given = torch.nn.functional.pad(features, [0, 1], value=1).double()
        rows = [
            (given.T @ (information[:, output, :, None] * given[:, None]).flatten(1))
            for output in range(head.out_features)
        ]
        yield torch.cat(rows)[order][:, order]


def _whole_network(model: SpecModel, train: Examples, check: Check) -> Iterator[Tensor]:
    """Each piece's share. Central differences give a whole column of the Jacobian in two passes."""
    mode, outputs = model.position.clone(), model.network.shapes[-1][0]
    count = len(mode) - sum(each.numel() for each in model.likelihood.parameters())
    for inputs in _pieces(model, train, max(1, PIECE_VALUES // (count * outputs)), check):
        slopes = mode.new_empty(len(inputs), outputs, count, dtype=torch.float64)
        for index in range(count):
            ends = []
            for sign in (1, -1):
                model.position[index] = mode[index] + sign * TANGENT_STEP
                ends.append(model.outputs(inputs))
            model.position[index] = mode[index]
            slopes[..., index] = (ends[0] - ends[1]) / (2 * TANGENT_STEP)
            check()
        weighted = model.likelihood.information(model.outputs(inputs)).double() @ slopes
        yield slopes.flatten(0, 1).T @ weighted.flatten(0, 1)


def _pieces(model: SpecModel, train: Examples, size: int, check: Check) -> Iterator[Tensor]:
    for first in range(0, len(train.labels), size):
        check()
        yield torch.tensor(train.inputs[first : first + size], device=model.device)
