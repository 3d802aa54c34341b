"""Draws held-out examples as small PNGs: `python -m bnode.service.thumbnails`.

Standard input has the request and standard output the `items` or a `refusal`, both in JSON.
"""

import base64
import io
import json
import sys
from contextlib import redirect_stdout
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from bnode.data.arrays import DataError
from bnode.data.catalog import Catalog
from bnode.service.settings import Settings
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


def answer(request: dict[str, Any]) -> dict[str, object]:
    settings, indices = Settings.from_environment(), request["indices"]
    catalog = Catalog(settings.data_folder, settings.uploads_folder)
    spec, sha256 = request["spec"], request["sha256"]
    try:
        examples = task_of(spec).read_images(spec, catalog, sha256, request["split"], indices)
    except (DataError, FieldError) as error:
        return {"refusal": str(error)}
    pictures = (as_png(example, *request["input_range"]) for example in examples)
    items = [
        {"index": index, "png": base64.b64encode(png).decode()}
        for index, png in zip(indices, pictures, strict=True)
    ]
    return {"items": items}


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):  # Fetching a built-in data set prints its progress.
        reply = answer(json.load(sys.stdin))
    json.dump(reply, sys.stdout)
