"""Whether the draws are less sure of another data set's inputs than of their own."""

import numpy as np

from bnode.data.arrays import Inputs
from bnode.posterior.scoring.forecasts import Floats
from bnode.posterior.scoring.mixtures import (
    ClassMixture,
    Predict,
    Uncertainty,
    ValueMixture,
    joined,
)
from bnode.posterior.scoring.subsets import blocks, rows_of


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


def auroc(familiar: Floats, unfamiliar: Floats) -> float:
    """The chance that an unfamiliar input is the more uncertain of a pair. Ties count half."""
    if np.isnan(familiar).any() or np.isnan(unfamiliar).any():
        return np.nan
    ordered = np.sort(familiar)
    below = ordered.searchsorted(unfamiliar, "left") + ordered.searchsorted(unfamiliar, "right")
    return float(below.mean() / (2 * len(familiar)))
