"""One image file as an array, upright and with its transparency on white."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from bnode.data.arrays import DataError
from bnode.data.files import Entry
from bnode.data.uploads.limits import PIXELS
from bnode.spec.dataset import Shape

# Pillow knows many more, and runs other programs for some.
DECODERS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
GREY_MODES = ("1", "L", "LA", "I", "F")
QUARTER_TURNS = (5, 6, 7, 8)
"""The EXIF orientations that exchange height and width."""
DEEP_TO_BYTE = 257
DAMAGE = (OSError, SyntaxError, ValueError, EOFError, struct.error)

Image.MAX_IMAGE_PIXELS = None  # PIXELS takes its place, with a message that names the file.


class ImageHeader(NamedTuple):
    """What is known of an image before it is decoded. Its size is that of the upright image."""

    height: int
    width: int
    grey: bool
    deep: bool
    """Whether it is grey, with more than 8 bits to a pixel."""
    transparent: bool
    turned: bool


def inspect(entry: Entry) -> ImageHeader:
    with _opened(entry) as image:
        if image.format == "TIFF" and getattr(image, "n_frames", 1) > 1:
            raise DataError(f"{entry.name} is a stack of images: save each in a file of its own.")
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        width, height = image.size
        # Pillow's TIFF decoder has turned the size already.
        if orientation in QUARTER_TURNS and image.format != "TIFF":
            width, height = height, width
        grey = _is_deep(image) or image.mode in GREY_MODES or _has_grey_palette(image)
        transparent = image.has_transparency_data
        return ImageHeader(height, width, grey, _is_deep(image), transparent, orientation != 1)


def decode(entry: Entry, shape: Shape) -> NDArray[np.float32] | NDArray[np.uint8]:
    """The pixels, resized to `shape`, from 0 to 255. A 16-bit image keeps its fractions."""
    channels, height, width = shape
    with _opened(entry) as stored:
        image = ImageOps.exif_transpose(stored)
        if _is_deep(image):
            values = np.asarray(image, np.float32) / DEEP_TO_BYTE
            if image.mode == "F" or not 0 <= values.min() <= values.max() <= 255:
                raise DataError(f"{entry.name} has 32-bit values: save such images as arrays.")
            image = Image.fromarray(values)
        else:
            if image.has_transparency_data:
                white = Image.new("RGBA", image.size, "white")
                image = Image.alpha_composite(white, image.convert("RGBA"))
            image = image.convert("L" if channels == 1 else "RGB")
        pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
    return np.broadcast_to(np.atleast_3d(pixels).transpose(2, 0, 1), shape)


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _has_grey_palette(image: Image.Image) -> bool:
    if image.mode != "P":
        return False
    colours = np.asarray(image.convert("RGBA"))[..., :3]
    return bool((colours == colours[..., :1]).all())


@contextmanager
def _opened(entry: Entry) -> Iterator[Image.Image]:
    try:
        # Given a path, Pillow maps a plain TIFF, and garbles it if it is turned.
        with entry.path.open("rb") as file, Image.open(file, formats=DECODERS) as image:
            PIXELS.check(image.width * image.height, entry.name)
            yield image
    except DataError:
        raise
    except DAMAGE as error:
        cause = "its header is unreadable" if isinstance(error, UnidentifiedImageError) else error
        raise DataError(
            f"{entry.name} is damaged or cut short ({cause}): replace it, or remove it."
        ) from None
