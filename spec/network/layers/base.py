"""What every layer can say of itself without torch, and how a shape passes through layers."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import Field

from bnode.spec.dataset import Shape
from bnode.spec.section import FieldError, Section

Size = Annotated[int, Field(ge=1, le=65536)]
Function = Literal[
    "relu", "leaky_relu", "elu", "gelu", "silu", "softplus", "tanh", "sigmoid", "softmax"
]
Example = tuple[dict[str, Any], Shape]

IMAGE: Shape = (4, 7, 6)


class Layer(Section):
    """One layer of a spec. Shapes are those of one example, with no batch axis."""

    type: str

    examples: ClassVar[Sequence[Example]] = ()
    """Keys, and an input's shape, with which `bnode doctor` and the tests try the layer."""
    graph_safe: ClassVar[bool] = True
    """Whether it never waits for the device, so that it can be part of a CUDA graph."""

    def output_shape(self, shape: Shape) -> Shape:
        """The shape that it makes of `shape`. Raises a ValueError, with advice, on a misfit."""
        return shape

    def parameter_count(self, shape: Shape) -> int:
        """The number of its own parameters, without those of its branches."""
        return 0

    def branches(self, shape: Shape) -> dict[str, tuple[Sequence["Layer"], Shape]]:
        """The lists of layers inside it, by key, each with the shape that enters it."""
        return {}


class Activated(Layer):
    """A layer that may end with an activation."""

    activation: Literal["none", Function] = "none"


class CustomLayer(Layer):
    """The base of a layer that a package adds through the entry point group `bnode.layers`.

    Its annotated attributes are its keys in a spec. The server imports it to check shapes, so keep
    the import of torch inside `build`.
    """

    graph_safe: ClassVar[bool] = False

    @abstractmethod
    def build(self, shape: Shape) -> Any:
        """An `nn.Module` for batches of examples of this shape."""


class Placed(NamedTuple):
    """A layer, with its place in a model and the shapes that enter and leave it."""

    place: str
    """The layer's path as an error names it, such as `model.layers[7].field[0]`."""
    layer: Layer
    input_shape: Shape
    output_shape: Shape
    inside: tuple[Layer, ...]
    """The blocks that it is part of, outermost first."""


def infer_shapes(layers: Sequence[Layer], shape: Shape, key: str) -> list[Shape]:
    """The shape that enters each layer, then the shape that leaves the last."""
    shapes = [shape]
    for index, layer in enumerate(layers):
        try:
            shapes.append(tuple(layer.output_shape(shapes[-1])))
        except FieldError as error:
            raise error.under(f"{key}[{index}]") from None
        except ValueError as error:
            raise FieldError(f"{key}[{index}]", str(error)) from None
    return shapes


def trace(
    layers: Sequence[Layer], shape: Shape, key: str, inside: tuple[Layer, ...] = ()
) -> Iterator[Placed]:
    """Every layer in order, each block before the layers within it."""
    shapes = infer_shapes(layers, shape, key)
    for index, layer in enumerate(layers):
        place = f"{key}[{index}]"
        yield Placed(place, layer, shapes[index], shapes[index + 1], inside)
        for name, (branch, entering) in layer.branches(shapes[index]).items():
            yield from trace(branch, entering, f"{place}.{name}", (*inside, layer))
