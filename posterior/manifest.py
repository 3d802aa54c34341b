"""What, beside the spec, it takes to make sense of a job's draws."""

import math
from typing import Any

from pydantic import BaseModel, ConfigDict

from bnode.spec.dataset import Label, Scaling, Shape
from bnode.spec.series.dataset import Course


class DrawLayout(BaseModel):
    model_config = ConfigDict(frozen=True)

    chains: int
    parameters: dict[str, Shape]
    """In the order in which they lie in a flat draw, and in a shard."""

    @property
    def parameter_count(self) -> int:
        return sum(map(math.prod, self.parameters.values()))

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

    @property
    def output_size(self) -> int:
        """How many classes or targets there are."""
        return len(self.target_scaling.mean if self.target_scaling else self.classes or ())


class SeriesManifest(DrawLayout):
    """Of a dynamics job."""

    series: list[Course]
    """In the order of an initial state's last axis."""


AnyManifest = Manifest | SeriesManifest


def read_manifest(document: dict[str, Any]) -> AnyManifest:
    return (SeriesManifest if "series" in document else Manifest).model_validate(document)


def of_network(manifest: AnyManifest) -> Manifest:
    """For code that only a network's job reaches."""
    assert isinstance(manifest, Manifest)
    return manifest
