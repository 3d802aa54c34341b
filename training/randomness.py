"""A job's random streams. Each follows from the seed alone; no global generator is used."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray


class Stream(IntEnum):
    INITIAL_WEIGHTS = 0
    BATCHES = 1
    NOISE = 2
    """The sampler's, and that of dropout and augmentation."""


def stream_seed(seed: int, stream: Stream) -> int:
    (state,) = np.random.SeedSequence(seed, spawn_key=[stream]).generate_state(1, np.uint64)
    return int(state)


class BatchOrder:
    """Shuffles anew each epoch. The few examples that do not fill a batch sit that epoch out."""

    def __init__(self, examples: int, batch_size: int, seed: int) -> None:
        self._examples, self.batch_size, self._seed = examples, batch_size, seed
        self._epoch, self._order = -1, np.arange(examples)

    def batch(self, step: int) -> NDArray[np.int64]:
        epoch, index = divmod(step - 1, self._examples // self.batch_size)
        if epoch != self._epoch:
            seed = np.random.SeedSequence(self._seed, spawn_key=[Stream.BATCHES, epoch])
            self._epoch, self._order = (
                epoch,
                np.random.default_rng(seed).permutation(self._examples),
            )
        return self._order[index * self.batch_size :][: self.batch_size]
