"""What the rest of bnode needs to know of a data set without reading it."""

from pydantic import BaseModel, ConfigDict

from bnode.spec.layers import Shape


class DatasetInfo(BaseModel):
    model_config = ConfigDict(frozen=True)

    input_shape: Shape
    classes: tuple[int | str, ...]
    """The label that each of the network's outputs stands for."""
    examples: int
    """Those available for training and validation; the test split is apart."""


class Scaling(BaseModel):
    """A network sees (input − mean) / deviation, with one figure for each channel."""

    model_config = ConfigDict(frozen=True)

    mean: tuple[float, ...]
    deviation: tuple[float, ...]
