"""The statistics by which inputs and targets are standardised."""

import numpy as np

from bnode.data.arrays import Inputs, chunks
from bnode.spec.dataset import Scaling


def summarise(values: Inputs) -> tuple[Scaling, tuple[float, float]]:
    """Each channel's mean and deviation, and the least and greatest value, in one pass."""
    channels = values.shape[1]
    # Sums about a typical value stay exact where the mean dwarfs the deviation.
    origin = values[:1].reshape(channels, -1)[:, :1].astype(np.float64)
    sums, squares, count, low, high = np.zeros(channels), np.zeros(channels), 0, np.inf, -np.inf
    for chunk in chunks(values):
        offsets = chunk.reshape(len(chunk), channels, -1) - origin
        sums += offsets.sum(axis=(0, 2))
        squares += np.einsum("ecp,ecp->c", offsets, offsets)
        count += offsets[:, 0].size
        low, high = min(low, float(chunk.min())), max(high, float(chunk.max()))
    deviation = np.sqrt((squares / count - (sums / count) ** 2).clip(min=0))
    mean, deviation = origin[:, 0] + sums / count, np.where(deviation > 0, deviation, 1)
    return Scaling(mean=mean.tolist(), deviation=deviation.tolist()), (low, high)
