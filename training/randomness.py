"""A job's random streams. Each follows from the seed and its chain's number alone."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray


class Stream(IntEnum):
    INITIAL_WEIGHTS = 0
    BATCHES = 1
    NOISE = 2
    """The sampler's, and that of dropout and augmentation."""
    SURVEYS = 3
    """The examples on which curvature and gradient noise are measured."""


def stream_seed(seed: int, stream: Stream, chain: int) -> int:
    (state,) = _sequence(seed, chain, stream).generate_state(1, np.uint64)
    return int(state)


def survey_generator(seed: int, chain: int, step: int) -> np.random.Generator:
    return np.random.default_rng(_sequence(seed, chain, Stream.SURVEYS, step))


def _sequence(seed: int, chain: int, *key: int) -> np.random.SeedSequence:
    # A seed has at most 64 bits, so no two pairs of seed and chain meet.
    return np.random.SeedSequence(seed + (chain << 64), spawn_key=key)


class BatchOrder:
    """Shuffles anew each epoch. The few examples that do not fill a batch sit that epoch out."""

    def __init__(self, examples: int, batch_size: int, seed: int, chain: int = 0) -> None:
        self._examples, self._batch_size, self._seed = examples, batch_size, seed
        self._chain = chain
        self.repeat(None)

    def repeat(self, repeats: NDArray[np.int64] | None) -> None:
        """Says how often an epoch lists each example from now on. None lists each once."""
        self.repeats, self._epoch = repeats, -1
        self._length = self._examples if repeats is None else int(repeats.sum())

    def batch(self, step: int) -> NDArray[np.int64]:
        epoch, index = divmod(step - 1, self._length // self._batch_size)
        if epoch != self._epoch:
            seed = _sequence(self._seed, self._chain, Stream.BATCHES, epoch)
            listed = np.arange(self._examples).repeat(1 if self.repeats is None else self.repeats)
            self._order, self._epoch = np.random.default_rng(seed).permutation(listed), epoch
        return self._order[index * self._batch_size :][: self._batch_size]
