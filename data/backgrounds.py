"""Whether images are light on a dark background or dark on a light one, from their borders."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from bnode.data.arrays import Inputs, chunks

Background = Literal["dark", "light"]

SAMPLED_IMAGES, SAMPLED_BYTES = 1000, 16 << 20
# A data set has a usual background if most of its images have it, and hardly any has the other.
USUAL_SHARE, STRAY_SHARE = 0.75, 0.01
# In a smaller image the border is most of the picture.
MIN_SIDE = 5
# A background lies within this share of an image's range of brightness from one end of it.
END_SHARE = 1 / 3


def usual_background(inputs: Inputs) -> Background | None:
    """The background of most images. None for photographs, mixed kinds and other data."""
    if len(inputs.shape) != 4 or min(inputs.shape[2:]) < MIN_SIDE:
        return None
    count = min(len(inputs), SAMPLED_IMAGES, 1 + SAMPLED_BYTES // inputs[:1].nbytes)
    sample = inputs[np.sort(np.random.default_rng(0).choice(len(inputs), count, replace=False))]
    dark, light = has_background(sample, "dark").mean(), has_background(sample, "light").mean()
    if max(dark, light) < USUAL_SHARE or min(dark, light) > STRAY_SHARE:
        return None
    return "dark" if dark > light else "light"


def has_background(images: Inputs, background: Background) -> NDArray[np.bool_]:
    """For each image, shaped [channel, height, width]: whether most of its border is like that.

    Each is measured against its own darkest and lightest pixel, so that grey paper counts as light.
    """
    darkest, border, lightest = np.concatenate([*map(_brightness, chunks(images))], axis=1)
    distance = border - darkest if background == "dark" else lightest - border
    found: NDArray[np.bool_] = distance < END_SHARE * (lightest - darkest)
    return found


def _brightness(images: NDArray[Any]) -> NDArray[np.float64]:
    """Each image's least brightness, its border's median and its greatest, shaped [3, image]."""
    grey = images.mean(axis=1, dtype=np.float64)
    sides = grey[:, 0], grey[:, -1], grey[:, 1:-1, 0], grey[:, 1:-1, -1]
    border = np.median(np.concatenate(sides, axis=1), axis=1)
    return np.stack([grey.min(axis=(1, 2)), border, grey.max(axis=(1, 2))])
