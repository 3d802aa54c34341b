"""A system's log likelihood and a simulated value, for each draw and fitted observation."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from bnode.data.dynamics.observations import Measurements, Observations
from bnode.models.dynamics.model import DynamicsModel
from bnode.posterior.export.pointwise import Coordinate, Pointwise
from bnode.posterior.export.pointwise_writer import (
    OBSERVATION,
    PointwiseWriter,
    choose_observations,
    generators,
    variable_name,
)
from bnode.posterior.predict.dynamics.paths import DrawnSystem
from bnode.posterior.predict.predictions import Floats
from bnode.posterior.predict.selected import SeriesDraws
from bnode.posterior.report.dynamics.predicted import Predicted, predict_observations
from bnode.spec.dynamics.dataset import Clock

# Draws times observations that are solved for at a time.
BLOCK_VALUES, MOST_BLOCK_DRAWS = 1 << 20, 500


def write_pointwise(
    draws: SeriesDraws, data: Measurements, observations: int | None, folder: Path
) -> Pointwise:
    """The log likelihood is one array over all variables, as LOO wants, in their names' order."""
    spec, fitted, writer = draws.spec, data.fitted, PointwiseWriter(folder)
    seen = fitted.take(choose_observations(len(fitted.times), observations, len(draws)))
    model, waiting, randoms = DynamicsModel(spec, data), iter(draws), generators(draws)
    size = min(MOST_BLOCK_DRAWS, max(1, BLOCK_VALUES // len(seen.times)))
    while block := list(islice(waiting, size)):
        system, own = DrawnSystem(spec, draws.series, block), list(islice(randoms, len(block)))
        parts = predict_observations(system, seen, check=lambda: None).parts
        parts.sort(key=lambda part: spec.data.observe[part.name])
        is_first, correlations = not writer.coordinates, system.correlations()
        writer.add("sample_stats", "lp", [model(model.position(it))[0] for it in system.values()])
        for part in parts:
            name, axis = variable_name(part.name), _axis(part.name, parts)
            if is_first:
                writer.add("observed_data", name, part.seen.values, [axis])
                _label(writer, axis, [part], data)
            writer.add("posterior_predictive", name, _simulate(part, own), [axis])
        # Under correlated errors, the likelihood is no product of a term for each observation.
        if not correlations:
            whole = variable_name(parts[0].name if len(parts) == 1 else None)
            terms = np.hstack([part.log_likelihood() for part in parts])
            writer.add("log_likelihood", whole, terms, [OBSERVATION])
        if is_first:
            _label(writer, OBSERVATION, parts, data)
    return writer.finish(len(seen.times), len(fitted.times))


def _axis(name: str, parts: Sequence[Predicted]) -> str:
    return OBSERVATION if len(parts) == 1 else f"{name}_{OBSERVATION}"


def _label(
    writer: PointwiseWriter, axis: str, parts: Sequence[Predicted], data: Measurements
) -> None:
    seen = Observations(*map(np.concatenate, zip(*(part.seen for part in parts), strict=True)))
    series, prefix = [data.series[index] for index in seen.series], axis.removesuffix(OBSERVATION)
    write = Clock(data.data.time_unit).write
    labels: dict[str, list[Any]] = {
        axis: list(range(len(series))),
        f"{prefix}time": [
            write(it.start + t) for it, t in zip(series, seen.times.tolist(), strict=True)
        ],
        f"{prefix}series": [each.name for each in series] * any(each.name for each in series),
        f"{prefix}variable": [it.name for it in parts for _ in it.seen.times] * (len(parts) > 1),
    }
    writer.coordinates |= {
        name: Coordinate(dimension=axis, values=values) for name, values in labels.items() if values
    }


def _simulate(part: Predicted, randoms: Sequence[np.random.Generator]) -> Floats:
    """Shaped [draw, observation]. It is NaN where a draw's solve failed."""
    rows = zip(part.values, part.scales, randoms, strict=True)
    return np.array([part.noise.sample(*row) for row in rows])
