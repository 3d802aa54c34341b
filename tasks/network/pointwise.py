"""A network's log likelihood and a simulated label, for each draw and training example."""

from pathlib import Path
from typing import Any

import numpy as np

from bnode.data.arrays import Examples, MappedRows
from bnode.posterior.export.pointwise import Coordinate, Pointwise
from bnode.posterior.export.pointwise_writer import (
    OBSERVATION,
    PointwiseWriter,
    choose_observations,
    generators,
    variable_name,
)
from bnode.posterior.predict.network.drawn_network import DrawnNetwork
from bnode.posterior.predict.network.many_draws import forecasts_of
from bnode.posterior.predict.selected import SelectedDraws
from bnode.posterior.report.network.draws import rows_of
from bnode.posterior.storage.manifest import Manifest

# Activations, over all draws and examples: what two cores compute in about half a minute.
AFFORDABLE_VALUES = 2e10


def write_pointwise(
    draws: SelectedDraws[Any, Manifest],
    drawn: DrawnNetwork,
    train: Examples,
    observations: int | None,
    folder: Path,
) -> Pointwise:
    """With only some of the examples, `lp` scales their likelihood up to stand for all."""
    model, fitted, writer = drawn.model, len(train.labels), PointwiseWriter(folder)
    affordable = AFFORDABLE_VALUES / model.traits.training_values
    rows = choose_observations(fitted, observations, len(draws), affordable)
    inputs, labels = rows_of(train.inputs, rows), train.labels[rows]
    name, shape = variable_name(draws.spec.data.target), labels.shape[: 1 + (labels[0].size > 1)]
    axes = [OBSERVATION, "target_number"][: len(shape)]
    places = inputs.indices if isinstance(inputs, MappedRows) else rows
    writer.coordinates[OBSERVATION] = Coordinate(dimension=OBSERVATION, values=places.tolist())
    writer.add("observed_data", name, labels.reshape(shape), axes)

    forecasts = forecasts_of(drawn, draws.manifest, draws, inputs)
    for draw, forecast, random in zip(draws, forecasts, generators(draws), strict=True):
        terms = forecast.log_density(labels)
        prior = float(model.prior.log_density(model.flat_weights(draw).to(model.device)))
        writer.add("sample_stats", "lp", np.float64(prior + fitted * terms.mean()))
        writer.add("log_likelihood", name, terms, [OBSERVATION])
        writer.add("posterior_predictive", name, forecast.simulate(random).reshape(shape), axes)
    return writer.finish(len(rows), fitted)
