"""What, beside the spec, it takes to make sense of a job's draws."""

import math
from typing import Any, Literal, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict

from bnode.data.backgrounds import Background
from bnode.data.catalog import Catalog
from bnode.data.prediction_inputs import Precedent
from bnode.spec.dataset import Label, Scaling, Shape
from bnode.spec.dynamics.dataset import SeriesInfo


class DrawLayout(BaseModel):
    model_config = ConfigDict(frozen=True)

    chains: int
    parameters: dict[str, Shape]
    """In the order in which they lie in a flat draw, and in a shard."""

    @property
    def parameter_count(self) -> int:
        return sum(map(math.prod, self.parameters.values()))

    @property
    def dtype(self) -> np.dtype:
        """The type of every stored value."""
        return np.dtype("<f4")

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


class Manifest(DrawLayout):
    """Of a network."""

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
    def output_size(self) -> int:
        """How many classes or targets there are."""
        return len(self.target_scaling.mean if self.target_scaling else self.classes or ())


class SeriesManifest(DrawLayout):
    """Of a dynamics job."""

    series: list[SeriesInfo]
    """In the order of an initial state's last axis."""
    precision: Literal["float32", "float64"] = "float32"
    """A physical quantity may be known to more digits than float32 has, so new jobs use float64."""

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.precision).newbyteorder("<")


AnyManifest = Manifest | SeriesManifest
Described = TypeVar("Described", bound=AnyManifest)


def read_manifest(document: dict[str, Any]) -> AnyManifest:
    return (SeriesManifest if "series" in document else Manifest).model_validate(document)


def with_precedent(manifest: Described, catalog: Catalog, dataset: str) -> Described:
    """Adds to a network's manifest how its training data was read, unless it already says."""
    if not isinstance(manifest, Manifest) or manifest.precedent:
        return manifest
    return manifest.model_copy(update={"precedent": catalog.precedent(dataset)})


def of_network(manifest: AnyManifest) -> Manifest:
    """For code that only a network's job reaches."""
    assert isinstance(manifest, Manifest)
    return manifest
