"""A job's use of its data set, and what bnode knows of a data set without reading it."""

import math
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from bnode.spec.section import Count, FieldError, Section

Shape = tuple[int, ...]
Label = bool | int | float | str
Share = Annotated[float, Field(ge=0, lt=1)]
InputType = Literal["uint8", "float32", "float64"]

BYTES_PER_VALUE: dict[InputType, int] = {"uint8": 1, "float32": 4, "float64": 8}
# Up to this many deviations from zero, float32 rounds a value by under 1e-4 of a deviation.
MAX_FLOAT32_OFFSET = 1000

TargetKind = Literal["auto", "classes", "values"]
"""What a job takes the labels for: classes, values to regress on, or whichever they look like."""


class DatasetInfo(BaseModel):
    """The shapes, classes and split sizes of a data set, as one job takes it."""

    model_config = ConfigDict(frozen=True)

    input_shape: Shape
    """The shape of one example: [channels, height, width] for an image, [features] for a row."""
    input_dtype: InputType = "uint8"
    classes: tuple[Label, ...] | None
    """The user's own name for each class, in order. None if the labels are values."""
    target_size: int = 1
    """How many values label each example, if they are values."""
    splits: dict[str, int]
    """The examples in `train`, and in `validation` and `test` if the data set brings those."""
    target: str | None = None
    """The column of a table that holds the labels."""
    group: str | None = None
    """The column that groups a table's rows. With one, `splits` has the held-out parts too."""
    input_names: tuple[str, ...] | None = None
    """What each feature of a table is: a column, or `column=value` for one of text."""
    sha256: str | None = None
    """The checksum of the uploaded file."""
    notes: tuple[str, ...] = ()
    """Guesses made in giving the data its roles. The job shows them as warnings."""

    @property
    def example_bytes(self) -> int:
        return math.prod(self.input_shape) * BYTES_PER_VALUE[self.input_dtype]


class Augmentation(Section):
    shift: Annotated[int, Field(ge=0, le=65536)] = 0
    """Move each training image by up to this many pixels along each axis."""
    flip: bool = False
    """Mirror half of the training images from left to right."""

    @property
    def enabled(self) -> bool:
        return bool(self.shift or self.flip)


class Data(Section):
    dataset: str
    """A built-in data set, or the name or id of an uploaded one."""
    batch_size: Count = 128
    """The examples in one batch. The default shrinks to a smaller training split."""
    validation: Share = 0.1
    """The share held out if the data set brings no such split. 0 trains on everything."""
    test: Share = 0.0
    """The share held out for testing if the data set brings no such split."""
    split_seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    scale: Literal["auto", "none"] = "auto"
    """`auto` standardises by the training split; `none` leaves inputs and targets as they are."""
    target: str | None = None
    """A table's column of labels. By default one with a usual name, or else the last."""
    features: Annotated[list[str], Field(min_length=1)] | None = None
    """A table's input columns. By default all the others."""
    group: str | bool = False
    """A table's column that tells series or subjects apart, each of which is held out whole.
    `true` finds it and `false` splits by rows. A submitted job that leaves it out says `true`."""
    out_of_distribution: str | None = None
    """Another data set. The report says how well uncertainty tells its inputs from this one's."""
    augment: Augmentation = Augmentation()
    importance_sampling: bool = False
    """Put hard examples into more batches, and weigh them less. A submitted job that leaves it out
    has it if it tunes a classifier on plain batches, through a burn-in of four epochs or more."""
    stream: bool | None = None
    """Read each batch from the disk, not from a copy on the device. By default, if it is large."""

    def split_sizes(self, info: DatasetInfo) -> dict[str, int]:
        """The examples in `train`, and in those of `validation` and `test` that the job has."""
        sizes = dict(info.splits)
        if not self.validation:
            sizes["train"] += sizes.pop("validation", 0)
        pool, least = sizes["train"], len(info.classes or [None])
        for name, share in (("test", self.test), ("validation", self.validation)):
            if share and name not in sizes:
                sizes[name] = round(share * pool)
                sizes["train"] -= sizes[name]
                if min(sizes[name], sizes["train"]) < least:
                    each = ", one for each class" if info.classes else ""
                    raise FieldError(
                        f"data.{name}",
                        f"This holds out {sizes[name]} of {pool} examples, but each side of the "
                        f"split needs at least {least}{each}: choose another share, or 0.",
                    )
        return sizes


class Scaling(BaseModel):
    """A network sees (value − mean) / deviation, with one figure for each channel or feature."""

    model_config = ConfigDict(frozen=True)

    mean: tuple[float, ...]
    deviation: tuple[float, ...]

    @classmethod
    def none(cls, channels: int) -> "Scaling":
        return cls(mean=(0.0,) * channels, deviation=(1.0,) * channels)

    @property
    def float_type(self) -> Literal["float32", "float64"]:
        """The type that keeps the unscaled values apart: float64 for timestamps and the like."""
        offsets = (abs(mean) / size for mean, size in zip(self.mean, self.deviation, strict=True))
        return "float64" if max(offsets) > MAX_FLOAT32_OFFSET else "float32"
