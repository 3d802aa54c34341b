"""A small dense network's forecasts, for many draws in each pass."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch

from bnode.data.arrays import Inputs
from bnode.models.network.dense.program import Head, Program, outputs_of
from bnode.models.network.likelihoods import Gaussian
from bnode.models.network.model import NetworkModel
from bnode.models.network.network import Network
from bnode.posterior.predict.network.drawn_network import MODE, DrawnNetwork
from bnode.posterior.predict.network.forecasts import ClassForecast, ValueForecast
from bnode.posterior.storage.manifest import Manifest
from bnode.posterior.storage.shards import Draw

# The rows of a pass. On a CPU they should stay in its cache.
CPU_VALUES, GPU_VALUES = 1 << 21, 1 << 24


def forecasts_of(
    drawn: DrawnNetwork, manifest: Manifest, draws: Iterable[Draw], inputs: Inputs
) -> Iterator[Any]:
    """Each draw's `ClassForecast` or `ValueForecast`, by the quickest way that the network has."""
    if drawn.model.program and MODE not in manifest.parameters:
        return forecasts_together(drawn.model, drawn.model.program, draws, inputs)
    return drawn.forecasts(draws, inputs)


@torch.no_grad()
def forecasts_together(
    model: NetworkModel, program: Program, draws: Iterable[Draw], inputs: Inputs
) -> Iterator[Any]:
    """Each draw's `ClassForecast` or `ValueForecast`, as `DrawnNetwork.forecasts` gives them."""
    network, likelihood, waiting = model.module, model.likelihood, iter(draws)
    assert isinstance(network, Network)
    scaled = network.features(inputs)
    room = (GPU_VALUES if scaled.is_cuda else CPU_VALUES) // program.rows
    while some := list(islice(waiting, max(1, room // len(scaled)))):
        positions = torch.stack([model.flat_weights(draw) for draw in some]).to(model.device)
        outputs = torch.cat(
            [outputs_of(program, positions, it) for it in scaled.split(room)], dim=1
        )
        if not isinstance(likelihood, Gaussian):
            yield from map(
                ClassForecast, likelihood.log_probabilities(outputs.double()).cpu().numpy()
            )
            continue
        means, noise = likelihood.moments(outputs)
        if program.head is Head.LOG_NOISE and isinstance(likelihood.log_noise, torch.nn.Parameter):
            noise = likelihood.deviation * positions[:, -len(noise) :].exp()
        noises = noise.cpu().numpy() if noise.ndim > 1 else np.tile(noise.cpu(), (len(some), 1))
        yield from map(ValueForecast, means.cpu().numpy(), noises)
