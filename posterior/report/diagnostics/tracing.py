"""Follows predictions and the log density along each chain.

Weights are not followed: permuting a layer's units changes them all and changes nothing else.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from bnode.data.splits import Splits
from bnode.models.network.priors import log_prior
from bnode.posterior.report.scoring.chosen_draws import ChosenDraws
from bnode.posterior.report.scoring.forecasts import Floats
from bnode.posterior.report.scoring.subsets import Subset


@dataclass(frozen=True)
class Traces:
    steps: list[int]
    names: list[str]
    predictions: Floats
    """Shaped [quantity, chain, draw]."""
    log_density: Floats
    """Shaped [chain, draw]."""


def choose_probes(splits: Splits, count: int) -> list[Subset]:
    """Up to half from the validation split, then the rest from the training split."""
    probes = []
    if "validation" in splits.held_out:
        probes.append(Subset.of("validation", splits.held_out["validation"], count // 2))
    return [*probes, Subset.of("train", splits.train, count - sum(map(len, probes)))]


def trace(draws: ChosenDraws, probes: Sequence[Subset], training_examples: int) -> Traces:
    """One quantity of each probe. Those of the last subset stand for the whole training split."""
    network, shape = draws.drawn.network, (draws.manifest.chains, len(draws.indices))
    prior = log_prior(draws.spec.prior, network)
    predictions, log_density = np.empty((sum(map(len, probes)), *shape)), np.empty(shape)
    for chain, place, draw in draws:
        forecasts = [draws.drawn.forecast(draw, probe.inputs) for probe in probes]
        predictions[:, chain, place] = np.concatenate(
            [
                forecast.quantities(probe.labels)[np.arange(len(probe)), _targets(probe)]
                for forecast, probe in zip(forecasts, probes, strict=True)
            ]
        )
        weights = torch.cat([w.detach().flatten() for w in network.parameters() if w.requires_grad])
        log_likelihood = training_examples * forecasts[-1].log_density(probes[-1].labels).mean()
        log_density[chain, place] = log_likelihood + prior(weights).item()
    names = [name for probe in probes for name in _names(probe)]
    return Traces(draws.steps, names, predictions, log_density)


def _targets(probe: Subset) -> list[int]:
    """A regression's targets take turns."""
    return [row % probe.labels[0].size for row in range(len(probe))]


def _names(probe: Subset) -> list[str]:
    quantity = "log odds of the true class" if probe.labels.ndim == 1 else "mean of target {}"
    return [
        f"{probe.split}[{index}]: {quantity.format(target)}"
        for index, target in zip(probe.indices, _targets(probe), strict=True)
    ]
