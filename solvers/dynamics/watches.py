"""Finds the parts of a field that depend on time alone, and can hide a pulse or a kink.

A solver sees a field only at a step's stages, so a pulse between two stages leaves no trace in
the error estimate. But a pulse is made by a function of a slower argument, such as `t - 12`,
and that argument does show at the stages. A watch names one such argument.
"""

from collections.abc import Iterator
from enum import IntEnum, auto

import numpy as np
from numpy.typing import NDArray

from bnode.solvers.dynamics.program import Op, Program


class Feature(IntEnum):
    """What a watched argument can do to the field."""

    KINK = auto()
    """Where it changes sign, the field has a kink, a jump or the peak of a pulse."""
    WAVE = auto()
    """It is the angle of a sine or a cosine."""
    RAMP = auto()
    """It is the argument of an exponential, or of a function that is made of one."""
    POWER = auto()
    """It is the logarithm of a power with a constant exponent."""
    EXPONENT = auto()
    """It is the logarithm of a power whose exponent changes."""


NO_REGISTER = -1
WATCH = np.dtype(
    [
        ("feature", np.int64),
        ("left", np.int64),  # The argument's register.
        ("right", np.int64),  # The exponent of a power, or the other argument of min or max.
    ]
)
FEATURES = {
    Op.ABS: Feature.KINK,
    Op.SIN: Feature.WAVE,
    Op.COS: Feature.WAVE,
    Op.EXP: Feature.RAMP,
    Op.TANH: Feature.RAMP,
    Op.SIGMOID: Feature.RAMP,
    Op.SOFTPLUS: Feature.RAMP,
}

Watch = tuple[Feature, int, int]


def find_watches(field: Program, inputs: int) -> NDArray[np.void]:
    """The WATCH records of a field with that many inputs.

    Inputs count as functions of time, and parameters as constants. Networks are not watched.
    """
    states = len(field.outputs)
    timed, opaque = set(range(states, states + 1 + inputs)), set(range(states))
    watches: list[Watch] = []
    for op, target, count, left, right, _ in field.code.tolist():
        if op == Op.LOAD:
            continue
        operands = {left, right} if op < Op.DENSE else {left}
        if operands & timed:
            timed.add(target)
            watches += _watches_of(Op(op), left, right, timed, opaque)
        if op == Op.DENSE or operands & opaque:
            opaque.update(range(target, target + count))
    return np.array(list(dict.fromkeys(watches)), WATCH)


def _watches_of(
    op: Op, left: int, right: int, timed: set[int], opaque: set[int]
) -> Iterator[Watch]:
    """The watches of one instruction.

    `timed` registers depend on time, and `opaque` ones on a state or a network.
    """
    if op in FEATURES and left not in opaque:
        yield FEATURES[op], left, NO_REGISTER
    if op in (Op.MIN, Op.MAX) and opaque.isdisjoint((left, right)):
        yield Feature.KINK, left, right
    if op == Op.POWER and opaque.isdisjoint((left, right)):
        yield Feature.EXPONENT if right in timed else Feature.POWER, left, right
    # A pulse peaks where its square, such as (t - 12)^2, is 0, even if a state sets its width.
    if op == Op.POWER and left in timed and left not in opaque:
        yield Feature.KINK, left, NO_REGISTER
    if op == Op.MULTIPLY and timed.issuperset((left, right)):
        for factor in sorted({left, right} - opaque):
            yield Feature.KINK, factor, NO_REGISTER
