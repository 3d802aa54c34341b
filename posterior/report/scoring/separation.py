"""Whether the draws are less sure of another data set's inputs than of their own."""

import numpy as np

from bnode.data.arrays import Inputs
from bnode.posterior.report.scoring.forecasts import Floats
from bnode.posterior.report.scoring.mixtures import (
    ClassMixture,
    Predict,
    Uncertainty,
    ValueMixture,
    joined,
)
from bnode.posterior.report.scoring.subsets import blocks, rows_of


def measure_uncertainty(
    predict: Predict, inputs: Inputs, kind: type[ClassMixture | ValueMixture], outputs: int
) -> Uncertainty:
    parts = []
    for rows in blocks(len(inputs), kind.BLOCK_VALUES // outputs):
        mixture = kind()
        for forecast in predict(rows_of(inputs, rows)):
            mixture.add(forecast)
        parts.append(mixture.uncertainty())
    return joined(parts)


def auroc(familiar: Floats, outside: Floats) -> float:
    """The chance that the outside input of a pair is the more uncertain. Ties count half."""
    if np.isnan(familiar).any() or np.isnan(outside).any():
        return np.nan
    ordered = np.sort(familiar)
    below = ordered.searchsorted(outside, "left") + ordered.searchsorted(outside, "right")
    return float(below.mean() / (2 * len(familiar)))
