"""Layers that slide a window over [channels, height, width]."""

from typing import Annotated, Literal

from pydantic import Discriminator, Field, Tag

from bnode.spec.dataset import Shape
from bnode.spec.network.layers.base import IMAGE, Activated, Layer, Size
from bnode.spec.network.layers.registry import built_in
from bnode.spec.section import FieldError

Pair = tuple[int, int]
Margin = Annotated[int, Field(ge=0, le=65536)]
TWO = Field(min_length=2, max_length=2)

# One number for both sides, or [height, width].
Sides = Annotated[
    Annotated[Size, Tag("number")] | Annotated[list[Size], TWO, Tag("pair")],
    Discriminator(lambda value: "pair" if isinstance(value, list) else "number"),
]
Padding = Annotated[
    Annotated[Margin, Tag("number")]
    | Annotated[list[Margin], TWO, Tag("pair")]
    | Annotated[Literal["same"], Tag("word")],
    Discriminator(lambda value: {list: "pair", str: "word"}.get(type(value), "number")),
]


def pair(sides: int | list[int]) -> Pair:
    """One size for both sides, or [height, width], as (height, width)."""
    return (sides, sides) if isinstance(sides, int) else (sides[0], sides[1])


@built_in
class Conv(Activated):
    type: Literal["conv"]
    channels: Size
    kernel: Sides
    stride: Sides = 1
    padding: Padding = 0
    """Zeros added on each side. `same` is what keeps the size at a stride of 1."""
    dilation: Sides = 1
    groups: Size = 1

    examples = (
        ({"channels": 3, "kernel": 3, "padding": 1, "activation": "relu"}, IMAGE),
        ({"channels": 6, "kernel": [3, 2], "stride": 2, "dilation": [2, 1], "groups": 2}, IMAGE),
        ({"channels": 4, "kernel": 3, "dilation": 2, "padding": "same", "groups": 4}, IMAGE),
    )

    @property
    def margins(self) -> Pair:
        """The zeros added on each side of the height and of the width."""
        return _margins(self.padding, self._reach)

    @property
    def _reach(self) -> Pair:
        (height, width), (down, across) = pair(self.kernel), pair(self.dilation)
        return down * (height - 1) + 1, across * (width - 1) + 1

    def output_shape(self, shape: Shape) -> Shape:
        sides = _slide(self.type, "kernel", shape, self._reach, pair(self.stride), self.margins)
        if shape[0] % self.groups or self.channels % self.groups:
            raise FieldError(
                "groups",
                f"This must divide both the {shape[0]} channels that come in and the "
                f"{self.channels} that go out.",
            )
        return self.channels, *sides

    def parameter_count(self, shape: Shape) -> int:
        height, width = pair(self.kernel)
        return self.channels * (shape[0] // self.groups * height * width + 1)


@built_in
class Pool(Layer):
    type: Literal["max_pool", "avg_pool"]
    size: Sides
    stride: Sides | None = None
    """By default the window's size."""
    padding: Padding = 0
    """Padding on each side, which counts towards neither the maximum nor the mean."""

    examples = (({"size": 2}, IMAGE), ({"size": [3, 2], "stride": 1, "padding": 1}, IMAGE))

    @property
    def window(self) -> tuple[Pair, Pair, Pair]:
        """The window's size, stride and margins."""
        size = pair(self.size)
        return size, pair(self.stride or self.size), _margins(self.padding, size)

    def output_shape(self, shape: Shape) -> Shape:
        size, _, margins = self.window
        if any(2 * margin > side for margin, side in zip(margins, size, strict=True)):
            raise FieldError("padding", "A pool can be padded by at most half its size.")
        return shape[0], *_slide(self.type, "size", shape, *self.window)


@built_in
class GlobalMeanPool(Layer):
    """Each channel's mean."""

    type: Literal["global_mean_pool"]

    examples = (({}, IMAGE),)

    def output_shape(self, shape: Shape) -> Shape:
        return _image(self.type, shape)[:1]


def _margins(padding: int | list[int] | str, reach: Pair) -> Pair:
    if not isinstance(padding, str):
        return pair(padding)
    if not (reach[0] % 2 and reach[1] % 2):
        raise FieldError("padding", "`same` needs a window with odd sides: give a number instead.")
    return reach[0] // 2, reach[1] // 2


def _slide(name: str, key: str, shape: Shape, reach: Pair, stride: Pair, margins: Pair) -> Shape:
    """The number of a window's positions along the height and along the width."""
    axes = zip(_image(name, shape)[1:], reach, stride, margins, strict=True)
    sides = tuple((side + 2 * margin - span) // step + 1 for side, span, step, margin in axes)
    if min(sides) < 1:
        raise FieldError(
            key,
            f"A window of {list(reach)} does not fit this {name} layer's input, {list(shape)}, "
            f"with padding {list(margins)}: shrink it, pad more, or pool less before it.",
        )
    return sides


def _image(name: str, shape: Shape) -> Shape:
    if len(shape) != 3:
        raise ValueError(
            f"A {name} layer needs [channels, height, width], but gets {list(shape)}: move it "
            "before the flatten layer or, if the data is flat, upload it with the option shape."
        )
    return shape
