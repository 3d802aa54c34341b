"""What, beside the spec, it takes to make sense of a job's draws."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from bnode.data.backgrounds import Background
from bnode.data.prediction_inputs import Precedent
from bnode.spec.dataset import Label, Scaling, Shape
from bnode.spec.dynamics.dataset import SeriesInfo


class NamedAxis(NamedTuple):
    """An axis that some arrays of a draw share, with a label for each of its entries."""

    name: str
    labels: Sequence[Any]
    places: dict[str, int]
    """Which axis it is, by the name of each array that has it."""


class DrawLayout(BaseModel):
    """What the manifests of all kinds of job share. It keeps the keys that a kind adds."""

    model_config = ConfigDict(frozen=True, extra="allow")

    chains: int
    parameters: dict[str, Shape]
    """Each parameter's shape, in the order in which they lie in a flat draw and in a shard."""
    precision: Literal["float32", "float64"] = "float32"
    """A physical quantity may be known to more digits than float32 has."""

    @classmethod
    def of(cls, layout: "DrawLayout") -> Self:
        """Reads `layout`, with the keys that it kept, as the manifest of this kind of job."""
        return layout if isinstance(layout, cls) else cls.model_validate(layout.model_dump())

    @property
    def parameter_count(self) -> int:
        return sum(map(math.prod, self.parameters.values()))

    @property
    def dtype(self) -> np.dtype:
        """The type of every stored value."""
        return np.dtype(self.precision).newbyteorder("<")

    @property
    def draw_bytes(self) -> int:
        """The size of one draw of one chain."""
        return self.dtype.itemsize * self.parameter_count

    def columns(self) -> dict[str, range]:
        """Where each parameter lies in a flat draw."""
        columns, start = {}, 0
        for name, shape in self.parameters.items():
            columns[name] = range(start, start + math.prod(shape))
            start = columns[name].stop
        return columns

    def named_axes(self) -> list[NamedAxis]:
        return []


class Manifest(DrawLayout):
    """The manifest of a network job."""

    input_shape: Shape
    input_range: tuple[float, float]
    """The smallest and largest value in the training inputs, before scaling."""
    scaling: Scaling
    classes: tuple[Label, ...] | None
    """None for a regression."""
    target_scaling: Scaling | None = None
    """For a regression."""
    input_names: tuple[str, ...] | None = None
    """For a table: what each input feature is."""
    buffers: tuple[str, ...] = ()
    """Those of `parameters` that are custom layers' buffers, and not weights. They come last."""
    background: Background | None = None
    """That of nearly all the training images, if they have one in common."""
    precedent: Precedent | None = None
    """How the training data was read, and so how new files are."""

    @property
    def input_type(self) -> Literal["float32", "float64"]:
        """The type in which the network is given its inputs."""
        return self.precision if self.precision == "float64" else self.scaling.float_type

    @property
    def output_size(self) -> int:
        """How many classes or targets there are."""
        return len(self.target_scaling.mean if self.target_scaling else self.classes or ())

    def named_axes(self) -> list[NamedAxis]:
        """The classes of the last layer's units, and the features that the first layer weighs."""
        shapes = {name: it for name, it in self.parameters.items() if name not in self.buffers}
        classes, features = self.classes or (), self.input_names or ()
        first, last = next(iter(shapes), ""), next(reversed(shapes), "").rpartition(".")[0]
        head = (name for name in shapes if name.rpartition(".")[0] == last)
        by_class = {name: 0 for name in head if shapes[name][:1] == (len(classes),)}
        weighs = first == "layers.0.weight" and shapes[first][1:] == (len(features),)
        return [
            NamedAxis("class", classes, by_class),
            NamedAxis("feature", features, {first: 1} if weighs else {}),
        ]


class SeriesManifest(DrawLayout):
    """The manifest of a dynamics job."""

    series: list[SeriesInfo]
    """In the order of an initial state's last axis."""

    def named_axes(self) -> list[NamedAxis]:
        names = [series.name for series in self.series]
        places = {
            name: len(shape) - 1
            for name, shape in self.parameters.items()
            if name.endswith((".series", ".initial")) and shape[-1:] == (len(names),)
        }
        return [NamedAxis("series", names, places)] * (
            all(names) and "series" not in self.parameters
        )
