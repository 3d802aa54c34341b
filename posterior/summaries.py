"""From the outputs of one draw after another to the fields of a prediction."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import SpooledTemporaryFile

import numpy as np
from scipy.special import entr
from torch import Tensor

from bnode.models.likelihoods import Categorical, Gaussian
from bnode.posterior.mixture import Mixture
from bnode.posterior.predictions import Floats

SPOOL_BYTES = 16 << 20


def summarise_classes(
    outputs: Iterable[Tensor], likelihood: Categorical, *, per_draw: bool
) -> dict[str, Floats]:
    total, total_entropy, count, kept = np.zeros(()), np.zeros(()), 0, []
    for logits in outputs:
        probabilities = likelihood.log_probabilities(logits.double()).exp().cpu().numpy()
        total = total + probabilities
        total_entropy = total_entropy + entr(probabilities).sum(axis=1)
        count += 1
        if per_draw:
            kept.append(probabilities)
    entropy = entr(total / count).sum(axis=1)
    return {
        "probabilities": total / count,
        "entropy": entropy,
        "mutual_information": (entropy - total_entropy / count).clip(min=0),
    } | ({"draw_probabilities": np.stack(kept)} if per_draw else {})


def summarise_values(
    outputs: Iterable[Tensor],
    likelihood: Gaussian,
    shape: tuple[int, int],
    level: float,
    scratch: Path | None,
    *,
    per_draw: bool,
) -> dict[str, Floats]:
    """`likelihood` is read as each output comes, since its noise is a part of the draw."""
    mean, squares, total_noise = np.zeros(shape), np.zeros(shape), np.zeros(shape[1])
    count, kept_means, kept_noise = 0, [], []
    with SpooledTemporaryFile(SPOOL_BYTES, dir=str(scratch) if scratch else None) as file:
        mixture = Mixture(file, *shape)
        for scaled in outputs:
            means, noise = (part.cpu().numpy() for part in likelihood.moments(scaled))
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
