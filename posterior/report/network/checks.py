"""Tries a network's draws on a few examples: for traces, for blow-ups and for solver error."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bnode.data.arrays import Inputs
from bnode.data.splits import Splits
from bnode.models.network.priors import WeightPrior
from bnode.posterior.predict.network.drawn_network import DrawnNetwork
from bnode.posterior.predict.network.forecasts import ValueForecast
from bnode.posterior.report.baseline import absurd_among
from bnode.posterior.report.mixing import Traces
from bnode.posterior.report.network.classes import blind_nll
from bnode.posterior.report.network.draws import ChosenDraws, Subset
from bnode.posterior.report.schema import AbsurdDraws, ToleranceCheck
from bnode.posterior.storage.shards import Draw

# The tolerance check solves this many draws again.
CHECKED_DRAWS = 8


def choose_probes(splits: Splits, count: int) -> list[Subset]:
    """`count` examples to trace: up to half from the validation split, and the rest training."""
    probes = []
    if "validation" in splits.held_out:
        probes.append(Subset.of("validation", splits.held_out["validation"], count // 2))
    return [*probes, Subset.of("train", splits.train, count - sum(map(len, probes)))]


def trace(
    draws: ChosenDraws, probes: Sequence[Subset], training_examples: int, superchains: int = 0
) -> Traces:
    """Follows one prediction for each probe, and the log density, along each chain.

    Weights are not followed: permuting a layer's units changes them all and changes nothing else.
    The last subset of probes stands for all `training_examples` in the log density.
    """
    model, shape = draws.drawn.model, (draws.manifest.chains, len(draws.indices))
    predictions, log_density = np.empty((sum(map(len, probes)), *shape)), np.empty(shape)
    prior = WeightPrior(model.prior.spec, {name: it.cpu() for name, it in model.weights.items()})
    first, names = 0, list[str]()
    for probe in probes:
        rows, first = np.arange(len(probe)), first + len(probe)
        for (chain, place), forecast in zip(
            draws.places(), draws.forecasts(probe.inputs), strict=True
        ):
            # A regression's targets, and then any learned noises, take turns.
            quantities = forecast.quantities(probe.labels)
            columns = rows % quantities.shape[1]
            predictions[first - len(probe) : first, chain, place] = quantities[rows, columns]
            log_density[chain, place] = (
                training_examples * forecast.log_density(probe.labels).mean()
            )
        names += _names(probe, columns)
    for chain, place, draw in draws:
        log_density[chain, place] += float(prior.log_density(model.flat_weights(draw)))
    return Traces(draws.steps, names, predictions, log_density, superchains, strict=False)


def _names(probe: Subset, columns: Iterable[int]) -> list[str]:
    targets = range(probe.labels[0].size)
    quantities = [f"{part} of target {target}" for part in ("mean", "noise") for target in targets]
    if probe.labels.ndim == 1:
        quantities = ["log odds of the true class"]
    named = zip(probe.indices, columns, strict=True)
    return [f"{probe.split}[{index}]: {quantities[column]}" for index, column in named]


def find_absurd_draws(
    draws: ChosenDraws, fitted: Subset, training_labels: NDArray[Any], searched_bytes: int
) -> AbsurdDraws | None:
    """Tries each chosen draw on the `fitted` examples. None if all of them are sound.

    A chain can blow up and recover between two chosen draws. So up to `searched_bytes` of the
    stored draws are read too, and each chain's draw with the largest weight is tried as well.
    """
    constant: float | NDArray[Any]
    if classes := draws.manifest.classes:
        constant = max(blind_nll(training_labels, fitted.labels, len(classes)), math.log(2))
    else:
        spread = training_labels.std(axis=0)
        constant = np.where(spread > 0, spread, np.inf)
    steps = draws.stored.steps()
    chosen = zip(draws.places(), draws.forecasts(fitted.inputs), strict=True)
    ratios = {
        (chain, draws.steps[place]): _error_ratio(forecast, fitted, constant)
        for (chain, place), forecast in chosen
    }
    for chain, index, draw in _largest_draws(draws, searched_bytes):
        forecast = draws.drawn.forecast(draw, fitted.inputs)
        ratios[chain, steps[index]] = _error_ratio(forecast, fitted, constant)
    return absurd_among(ratios)


def _error_ratio(forecast: Any, fitted: Subset, constant: Any) -> float:
    """A draw's error over a constant's: the NLL, or the worst target's RMSE with noise included."""
    with np.errstate(all="ignore"):
        if isinstance(forecast, ValueForecast):
            squares = (np.square(forecast.means - fitted.labels) + forecast.noise**2).mean(axis=0)
            ratio = float(np.max(np.sqrt(squares) / constant))
        else:
            ratio = float(-forecast.log_density(fitted.labels).mean() / constant)
    return math.inf if math.isnan(ratio) else ratio


def _largest_draws(draws: ChosenDraws, searched_bytes: int) -> Iterator[tuple[int, int, Draw]]:
    """Each chain's number, and the index and values of its draw with the largest weight."""
    stored, manifest = draws.stored, draws.manifest
    affordable = searched_bytes // (manifest.draw_bytes * manifest.chains)
    if min(affordable, stored.count) <= len(draws.indices):
        return
    indices = range(0, stored.count, math.ceil(stored.count / affordable))
    weights = manifest.parameters.keys() - manifest.buffers

    def largest_weight(indexed: tuple[int, Draw]) -> float:
        draws.check()
        return max(float(np.abs(indexed[1][name]).max(initial=0)) for name in weights)

    for chain in range(manifest.chains):
        indexed = zip(indices, stored.read(indices, [chain]), strict=True)
        yield chain, *max(indexed, key=largest_weight)


def check_tolerance(draws: ChosenDraws, inputs: Inputs) -> ToleranceCheck | None:
    """How far predictions move when the ODEs are solved more exactly. None if there are none."""
    if (model := draws.drawn.model.with_tighter_solvers()) is None:
        return None
    tight = DrawnNetwork(model, draws.drawn.training_batch_size)
    changes = np.array(
        [
            draws.drawn.forecast(draw, inputs).distance(tight.forecast(draw, inputs))
            for _, _, draw in islice(draws, CHECKED_DRAWS)
        ]
    )
    return ToleranceCheck(
        draws=len(changes),
        examples=len(inputs),
        mean_change=changes.mean(),
        max_change=changes.max(),
    )
