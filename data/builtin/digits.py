"""The handwritten digits that ship with scikit-learn (Alpaydin and Kaynak, UCI), enlarged."""

from pathlib import Path

import numpy as np

from bnode.data.arrays import Examples, Loaded, hold_out
from bnode.spec.dataset import DatasetInfo

SIDE = 28
EXAMPLES = 1797
TEST_EXAMPLES = 360
DARKEST = 16


class Digits:
    """8 × 8 images resized to MNIST's size and range, with a fixed fifth set aside for testing."""

    def describe(self, root: Path) -> DatasetInfo:
        splits = {"train": EXAMPLES - TEST_EXAMPLES, "test": TEST_EXAMPLES}
        return DatasetInfo(input_shape=(1, SIDE, SIDE), classes=tuple(range(10)), splits=splits)

    def load(self, root: Path) -> Loaded:
        # Not at the top: the API process only describes, and would carry these for nothing.
        from PIL import Image
        from sklearn.datasets import load_digits

        digits = load_digits()
        small = np.round(digits.images * 255 / DARKEST).astype(np.uint8)
        resized = [
            Image.fromarray(i).resize((SIDE, SIDE), Image.Resampling.BILINEAR) for i in small
        ]
        examples = Examples(np.array(resized)[:, None], digits.target.astype(np.int64))
        train, test = hold_out(np.arange(EXAMPLES), examples.labels, TEST_EXAMPLES, seed=0)
        return Loaded(examples, {"train": train, "test": test})
