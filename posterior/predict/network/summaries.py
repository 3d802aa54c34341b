"""From the forecasts of one draw after another to the fields of a prediction."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import SpooledTemporaryFile

import numpy as np

from bnode.posterior.predict.network.intervals import NormalMixture
from bnode.posterior.predict.predictions import Floats
from bnode.posterior.report.network.forecasts import ClassForecast, ClassMixture, ValueForecast

SPOOL_BYTES = 16 << 20


def summarise_classes(forecasts: Iterable[ClassForecast], *, per_draw: bool) -> dict[str, Floats]:
    mixture, kept = ClassMixture(), []
    for each in forecasts:
        mixture.add(each)
        if per_draw:
            kept.append(each.probabilities)
    summary = {name: values.clip(min=0) for name, values in mixture.uncertainty().items()}
    summary["probabilities"] = mixture.probabilities
    if per_draw:
        summary["draw_probabilities"] = np.stack(kept)
    return summary


def summarise_values(
    forecasts: Iterable[ValueForecast],
    shape: tuple[int, int],
    level: float,
    scratch: Path | None,
    *,
    per_draw: bool,
) -> dict[str, Floats]:
    mean, squares, total_noise = np.zeros(shape), np.zeros(shape), np.zeros(shape[1])
    count, kept_means, kept_noise = 0, [], []
    with SpooledTemporaryFile(SPOOL_BYTES, dir=str(scratch) if scratch else None) as file:
        mixture = NormalMixture(file, *shape)
        for each in forecasts:
            means, noise = each.means, each.noise
            count += 1
            surprise = means - mean  # Welford's update, which stays exact far from zero.
            mean += surprise / count
            squares += surprise * (means - mean)
            total_noise += noise**2
            mixture.add(means, noise)
            if per_draw:
                kept_means.append(means)
                kept_noise.append(noise)
        lower, upper = mixture.interval(level)
    summary = {
        "mean": mean,
        "deviation": np.sqrt((squares + total_noise) / count),
        "model_deviation": np.sqrt(squares / count),
        "lower": lower,
        "upper": upper,
    }
    if per_draw:
        summary |= {"draw_means": np.stack(kept_means), "draw_noise": np.stack(kept_noise)}
    return summary
