"""Exact quantiles of an equal mixture of normal distributions, one for each draw."""

import math
from collections.abc import Iterator
from typing import IO

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from bnode.posterior.predict.predictions import Floats

CHUNK_BYTES = 2 << 20


class NormalMixture:
    """One for each example and target. A quantile needs every draw, so the draws wait in a file."""

    def __init__(self, file: IO[bytes], examples: int, targets: int) -> None:
        self._file, self._shape, self._count = file, (examples, targets), 0

    def add(self, means: Floats, noise: Floats) -> None:
        """One draw's means, shaped [example, target], and its noise, as a forecast has it."""
        self._file.write(np.array(np.broadcast_arrays(means, noise), np.float64).tobytes())
        self._count += 1

    def interval(self, level: float) -> tuple[Floats, Floats]:
        # The upper end is the lower end of the mirror image, which keeps a far tail precise.
        tail = (1 - level) / 2
        return self._quantile(tail, sign=1), -self._quantile(tail, sign=-1)

    def _quantile(self, tail: float, sign: int) -> Floats:
        # It lies between the draws' own quantiles. The margin makes that strict where they agree.
        low, high = np.full(self._shape, np.inf), np.full(self._shape, -np.inf)
        for means, noise in self._chunks():
            own, margin = sign * means + ndtri(tail) * noise, noise / 8 + 4 * np.spacing(abs(means))
            low = np.minimum(low, (own - margin).min(axis=0))
            high = np.maximum(high, (own + margin).max(axis=0))

        def excess(point: Floats, example: NDArray[np.intp], target: NDArray[np.intp]) -> Floats:
            below = np.zeros_like(point)
            for means, noise in self._chunks():
                scores = (point - sign * means[:, example, target]) / noise[:, example, target]
                below += ndtr(scores).sum(axis=0)
            return below / (self._count * tail) - 1

        from scipy.optimize.elementwise import find_root  # Slow to import, for regressions alone.

        places = tuple(np.indices(self._shape))
        roots: Floats = find_root(excess, (low, high), args=places, tolerances={"fatol": 1e-10}).x
        return roots

    def _chunks(self) -> Iterator[tuple[Floats, Floats]]:
        """Some draws' means and their noise, both shaped [draw, example, target]."""
        draw_bytes = 2 * 8 * math.prod(self._shape)
        self._file.seek(0)
        while chunk := self._file.read(max(1, CHUNK_BYTES // draw_bytes) * draw_bytes):
            rows = np.frombuffer(chunk).reshape(-1, 2, *self._shape)
            yield rows[:, 0], rows[:, 1]
