"""Examples in memory."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class DataError(ValueError):
    """Data that cannot be used. The message names the file or data set, and the mend."""


class Examples(NamedTuple):
    inputs: NDArray[Any]
    """Shaped [example, channel, ...], as stored: not scaled."""
    labels: NDArray[np.int64]
    """Indices into the data set's classes."""

    def take(self, indices: NDArray[np.int64]) -> "Examples":
        return Examples(self.inputs[indices], self.labels[indices])

    def hold_out(self, count: int) -> tuple["Examples", "Examples"]:
        """The rest, and `count` examples with each class in proportion. Always the same ones."""
        from sklearn.model_selection import train_test_split  # Slow to import, and rarely needed.

        everything = np.arange(len(self.labels))
        try:
            rest, held = train_test_split(
                everything, test_size=count, stratify=self.labels, random_state=0
            )
        except ValueError as error:
            raise DataError(
                f"Cannot hold out {count} of {len(everything)} examples class by class ({error}): "
                "add examples, or set data.validation to 0."
            ) from None
        return self.take(rest), self.take(held)
