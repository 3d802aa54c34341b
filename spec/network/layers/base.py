"""What every layer can say of itself without torch."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from bnode.spec.dataset import Shape
from bnode.spec.section import Section

Size = Annotated[int, Field(ge=1, le=65536)]
Function = Literal[
    "relu", "leaky_relu", "elu", "gelu", "silu", "softplus", "tanh", "sigmoid", "softmax"
]
Example = tuple[dict[str, Any], Shape]

IMAGE: Shape = (4, 7, 6)


class Layer(Section):
    type: str

    examples: ClassVar[Sequence[Example]] = ()
    """Keys, and an input's shape, with which `bnode doctor` and the tests try the layer."""
    graph_safe: ClassVar[bool] = True
    """Whether it never waits for the device, so that it can be part of a CUDA graph."""

    def output_shape(self, shape: Shape) -> Shape:
        """Raises a ValueError, with the mend, if the layer cannot take an input of this shape."""
        return shape

    def parameter_count(self, shape: Shape) -> int:
        """Its own, without those of its branches."""
        return 0

    def branches(self, shape: Shape) -> dict[str, tuple[Sequence["Layer"], Shape]]:
        """The lists of layers inside it, by key, each with the shape that enters it."""
        return {}


class Activated(Layer):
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
