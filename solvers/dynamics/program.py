"""A vector field as a list of instructions.

They work on a row of registers, each written once: the states, the time, the inputs, and then
whatever is worked out from those. A row is therefore also the record that backward needs.
Parameters and constants are loaded from a vector of `values`.
"""

from collections.abc import Sequence
from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

# A multiplication by a network's weight costs this share of an instruction.
WEIGHT_COST = 0.1


class Op(IntEnum):
    LOAD = auto()
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    POWER = auto()
    MIN = auto()
    MAX = auto()
    DENSE = auto()
    # From here on, functions of one argument, each applied to a run of registers.
    COPY = auto()
    ABS = auto()
    SQRT = auto()
    EXP = auto()
    LOG = auto()
    SIN = auto()
    COS = auto()
    TANH = auto()
    RELU = auto()
    SIGMOID = auto()
    SOFTPLUS = auto()
    SILU = auto()
    # From here on, what only a derivative's program needs. See `jacobian`.
    WHOLE = auto()
    """The whole number `left`."""
    CHOICE = auto()
    """1 if the `min` or `max` whose result is in `right` chose `left`, and otherwise 0."""
    FINITE_POWER = auto()
    """A power that is 0 at a base of 0."""
    SLOPE = auto()
    """The derivative of the function `fan_in`, from runs of its arguments and of its values."""
    PRODUCTS = auto()
    """Multiplies two runs."""
    LINEAR = auto()
    """A dense layer without its biases."""


INSTRUCTION = np.dtype(
    [
        ("op", np.int64),
        ("target", np.uint64),  # The first register that it writes, of `count`.
        ("count", np.uint64),
        ("left", np.uint64),  # A register. For LOAD, a place in the values.
        ("right", np.uint64),  # A register. For DENSE, where its weights start in the values.
        ("fan_in", np.uint64),
    ]
)


class Program(NamedTuple):
    """A function as INSTRUCTION records, which an `Assembler` writes."""

    code: NDArray[np.void]
    outputs: Integers
    """The registers that hold its results. A field has one for each state."""
    width: int
    """The number of registers in a row."""

    @property
    def cost(self) -> float:
        """About how many plain instructions take as long as one run of it."""
        layers = self.code[np.isin(self.code["op"], (Op.DENSE, Op.LINEAR))]
        return len(self.code) + WEIGHT_COST * int(layers["count"] @ layers["fan_in"])


class Assembler:
    """Builds a `Program`. Each method adds instructions, and returns the registers they write."""

    def __init__(self, states: int, inputs: int, width: int = 0) -> None:
        """With a `width`, the instructions go on from a row of which that much is filled in."""
        self.states, self.time = range(states), states
        self.inputs = range(states + 1, states + 1 + inputs)
        self._code: list[tuple[int, ...]] = []
        self._width = max(width, self.inputs.stop)

    def load(self, place: int) -> int:
        return self._add(Op.LOAD, 1, place)[0]

    def apply(self, op: Op, *registers: int) -> int:
        return self._add(op, 1, *registers)[0]

    def apply_to_each(self, op: Op, registers: range, others: int = 0, detail: int = 0) -> range:
        """`others` is where a second run starts, and `detail` becomes the record's `fan_in`."""
        return self._add(op, len(registers), registers.start, others, detail)

    def gather(self, registers: Sequence[int]) -> range:
        """Consecutive registers with the same values, which are copied if need be."""
        run = range(registers[0], registers[0] + len(registers))
        if list(registers) == list(run):
            return run
        copies = [self.apply(Op.COPY, register) for register in registers]
        return range(copies[0], copies[-1] + 1)

    def dense(self, registers: range, units: int, place: int, op: Op = Op.DENSE) -> range:
        """A dense layer, whose weights and biases start at `place` in the values."""
        return self._add(op, units, registers.start, place, len(registers))

    def finish(self, outputs: Sequence[int]) -> Program:
        return Program(np.array(self._code, INSTRUCTION), np.array(outputs, np.int64), self._width)

    def _add(self, op: Op, count: int, left: int, right: int = 0, fan_in: int = 0) -> range:
        self._code.append((op, self._width, count, left, right, fan_in))
        self._width += count
        return range(self._width - count, self._width)


def dense_places(fan_in: int, units: int, place: int) -> tuple[Integers, Integers]:
    """The places in the values of a layer's weights, shaped [unit, input], and of its biases.

    The longer axis is the contiguous one, as that is the one worth vectorising.
    """
    places = place + np.arange((fan_in + 1) * units)
    weights = places[:-units].reshape((units, fan_in), order="F" if units > fan_in else "C")
    return weights, places[-units:]
