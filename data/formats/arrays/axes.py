"""Which axis of an array counts the examples, and which the channels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from bnode.data.arrays import DataError
from bnode.data.files import Reading
from bnode.data.formats.arrays.keys import Named, Pair
from bnode.spec.dataset import Shape

MOST_COLOURS = 4
LETTERS = {1: ["c"], 2: ["hw", "cw"], 3: ["chw"]}
"""What the axes of one example can be, by their number."""


@dataclass(frozen=True)
class Axes:
    of_inputs: int
    """The axis of the inputs that counts the examples."""
    of_labels: int
    """The axis of the labels that counts the examples."""
    sizes: Shape
    """The shape of one example, as stored or as folded by the option `shape`."""
    letters: str
    """What each of those sizes counts: c for channels or features, h for height, w for width."""

    @property
    def input_shape(self) -> Shape:
        shape = tuple(self.sizes[axis] for axis in self._order)
        return shape if "c" in self.letters else (1, *shape)

    def channels_first(self, block: NDArray[Any]) -> NDArray[Any]:
        folded = block.reshape(len(block), *self.sizes)
        ordered = folded.transpose(0, *(1 + axis for axis in self._order))
        return ordered.reshape(len(block), *self.input_shape)

    @property
    def _order(self) -> list[int]:
        return sorted(range(len(self.letters)), key=self.letters.__getitem__)


def find_axes(pairs: Sequence[Pair], reading: Reading, *, column_major: bool) -> Axes:
    """The layout that all splits share. `column_major` says that axes are stored in reverse."""
    inputs = pairs[0].inputs
    of_inputs, of_labels = _example_axes(pairs, reading, column_major)
    stored = [_without(pair.inputs.array.shape, of_inputs) for pair in pairs]
    for pair, other in zip(pairs, stored, strict=True):
        if other != stored[0]:
            raise DataError(
                f"The examples in {pair.inputs} and {inputs} differ: give them one shape."
            )
    return arrange_axes(inputs, of_inputs, of_labels, reading, column_major=column_major)


def arrange_axes(
    inputs: Named, of_inputs: int, of_labels: int, reading: Reading, *, column_major: bool
) -> Axes:
    """What the other axes are, once those that count the examples are known."""
    stored, given = _without(inputs.array.shape, of_inputs), reading.options.axes
    sizes = tuple(reading.options.shape or stored or (1,))
    if math.prod(sizes) != math.prod(stored):
        raise DataError(
            f"The option `shape` {list(sizes)} has {math.prod(sizes)} values, and an example in "
            f"{inputs} has {math.prod(stored)}: make them agree."
        )
    if len(sizes) not in LETTERS:
        raise DataError(f"{inputs} has more axes than images have: drop some, or set `shape`.")
    if given is not None:
        letters = given.lower().replace("n", "", 1)
        if "".join(sorted(letters)) not in LETTERS[len(sizes)] or letters == given.lower():
            wanted = " or ".join(f"n{letters}" for letters in LETTERS[len(sizes)])
            raise DataError(f"For {inputs}, the option `axes` is {wanted}, in any order.")
        return Axes(of_inputs, of_labels, sizes, letters)
    backwards = (column_major or of_inputs > 0) and not reading.options.shape
    axes = Axes(of_inputs, of_labels, sizes, _guess_letters(sizes, backwards, inputs.key))
    if len(sizes) > 1 or of_inputs:
        spelt = f"{axes.letters}n" if of_inputs else f"n{axes.letters}"
        why = ", reversed as Julia and MATLAB write them" if backwards else ""
        reading.guess(
            f"The axes of {inputs} are taken for {spelt}{why}, which makes an example "
            f"{list(axes.input_shape)}. The option `axes` changes that."
        )
    elif (side := math.isqrt(sizes[0])) >= 8 and side**2 == sizes[0]:
        reading.guess(f"The rows of {inputs} stay flat. For images, set `shape` to {side}x{side}.")
    return axes


def example_ends(shape: Shape, letters: str | None, *, column_major: bool) -> list[int]:
    """The axes that could count an array's examples, the likelier first."""
    if "n" in (given := (letters or "").lower()):
        return [min(given.index("n"), len(shape) - 1)]
    return [end % len(shape) for end in ([-1, 0] if column_major else [0, -1])]


def _example_axes(pairs: Sequence[Pair], reading: Reading, column_major: bool) -> tuple[int, int]:
    """The first or last axis of each array, such that every example has one label."""
    inputs, labels = (named.array.shape for named in pairs[0])
    of_inputs = example_ends(inputs, reading.options.axes, column_major=column_major)
    of_labels = example_ends(labels, None, column_major=column_major)
    fitting = list(dict.fromkeys((i, j) for i in of_inputs for j in of_labels))
    for pair in pairs:
        x, y = pair.inputs.array.shape, pair.labels.array.shape
        if (len(x), len(y)) != (len(inputs), len(labels)):
            raise DataError(
                f"{pair.inputs} and {pair.labels} are not laid out like {pairs[0].inputs} and "
                f"{pairs[0].labels}: save every split in one way."
            )
        # The 1 in a column of labels does not count examples, though a channel may match it.
        fitting = [(i, j) for i, j in fitting if x[i] == y[j] and (y[j] > 1 or max(y) == 1)]
        if not fitting:
            raise DataError(
                f"{pair.inputs} and {pair.labels} do not have the same number of examples: "
                "there must be one label for each, along the first or the last axis."
            )
    if len({i for i, _ in fitting}) > 1:
        reading.guess(
            f"Either end of {pairs[0].inputs} could count the examples, and axis {fitting[0][0]} "
            "is taken to. The option `axes` changes that."
        )
    return fitting[0]


def _guess_letters(sizes: Shape, backwards: bool, key: str) -> str:
    if len(sizes) == 1:
        return "c"
    plane = "wh" if backwards else "hw"
    if len(sizes) == 2:
        return plane
    first, middle, last = sizes
    could_lead, could_trail = first <= MOST_COLOURS, last <= MOST_COLOURS
    if could_lead == could_trail:
        could_lead, could_trail = middle == last, first == middle
    if could_lead == could_trail:
        raise DataError(
            f"An example in {key!r} has shape {list(sizes)}, so its channels could be first or "
            "last: say which with the option `axes`, as in nchw or nhwc."
        )
    return f"c{plane}" if could_lead else f"{plane}c"


def _without(shape: Shape, axis: int) -> Shape:
    return shape[:axis] + shape[axis + 1 :]
