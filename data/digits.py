"""The handwritten digits that ship with scikit-learn (Alpaydin and Kaynak, UCI), enlarged."""

from pathlib import Path

import numpy as np

from bnode.data.arrays import Examples
from bnode.spec.dataset import DatasetInfo

SIDE = 28
EXAMPLES = 1797
TEST_EXAMPLES = 360
DARKEST = 16


class Digits:
    """8 × 8 images resized to MNIST's size and range, with a fixed fifth set aside for testing."""

    def describe(self, root: Path) -> DatasetInfo:
        return DatasetInfo(
            input_shape=(1, SIDE, SIDE), classes=tuple(range(10)), examples=EXAMPLES - TEST_EXAMPLES
        )

    def load(self, root: Path) -> tuple[Examples, Examples]:
        # Not at the top: the API process only describes, and would carry these for nothing.
        from PIL import Image
        from sklearn.datasets import load_digits

        digits = load_digits()
        small = np.round(digits.images * 255 / DARKEST).astype(np.uint8)
        resized = [
            Image.fromarray(i).resize((SIDE, SIDE), Image.Resampling.BILINEAR) for i in small
        ]
        examples = Examples(np.array(resized)[:, None], digits.target.astype(np.int64))
        return examples.hold_out(TEST_EXAMPLES)
