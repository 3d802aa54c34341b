"""Draws a job's held-out examples as small PNGs, in a helper process."""

import base64
import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from bnode.data.arrays import DataError
from bnode.data.catalog import Catalog
from bnode.spec.section import FieldError
from bnode.tasks.registry import task_of

MAX_SIDE = 128


def as_png(example: NDArray[Any], low: float, high: float) -> bytes:
    """Three channels are shown as colour, and any other number as their mean in grey."""
    levels = ((example.astype(np.float64) - low) / (high - low or 1)).clip(0, 1)
    pixels = np.moveaxis(levels, 0, -1) if len(levels) == 3 else levels.mean(axis=0)
    image = Image.fromarray(np.round(255 * pixels).astype(np.uint8))
    image.thumbnail((MAX_SIDE, MAX_SIDE))
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def draw_thumbnails(
    catalog: Catalog,
    spec: dict[str, Any],
    sha256: str | None,
    input_range: tuple[float, float],
    split: str,
    indices: list[int],
) -> list[str]:
    """Returns a PNG in base64 for each of the indices into the split.

    `sha256` is that of the data set that the job ran on. The ends of `input_range` become black
    and white. Raises a DataError if the examples cannot be had.
    """
    try:
        examples = task_of(spec).read_images(spec, catalog, sha256, split, indices)
    except FieldError as error:
        raise DataError(str(error)) from None
    return [base64.b64encode(as_png(example, *input_range)).decode() for example in examples]
