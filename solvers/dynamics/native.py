"""An explicit step of one field, and its adjoint, as machine code with no loop or branch in it.

On a field of a few dozen instructions, the interpreter spends most of its time on finding out what
to do next. These two functions do what `stepping.take_step` with `error_norm`, and
`adjoint.step_backward`, do. They are built from the field's instructions, never from a spec's text.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bnode.solvers.dynamics.forcing import TERMS
from bnode.solvers.dynamics.program import INSTRUCTION, Op, Program
from bnode.solvers.methods.tableau import Tableau
from bnode.solvers.runtime.llvm import Array, Library, Scalar

# The code grows with the field, and at this many instructions takes about a second to build.
MAX_INSTRUCTIONS = 300

Row = dict[int, Scalar]
"""The values, or the gradients, of some registers."""


def _sigmoid(x: Scalar) -> Scalar:
    return x.constant(1) / ((-x).apply("exp") + 1)


def _softplus(x: Scalar) -> Scalar:
    return x.where("<", 0, 0, x) + (-x.apply("fabs")).apply("exp").apply("log1p")


def _choose(
    op: Op, left: Scalar, right: Scalar, if_left: Scalar | float, if_right: Scalar | float
) -> Scalar:
    """By the argument that min or max passes on. A NaN wins, so that it cannot be hidden."""
    unless_nan = left.where("==", left, if_right, if_left)
    return left.where("<=" if op == Op.MIN else ">=", right, if_left, unless_nan)


FUNCTIONS: dict[Op, tuple[Callable[[Scalar], Scalar], Callable[[Scalar, Scalar], Scalar]]] = {
    Op.ABS: (lambda x: x.apply("fabs"), lambda x, _: x.constant(1).apply("copysign", x)),
    Op.SQRT: (lambda x: x.apply("sqrt"), lambda _, y: y.where("==", 0, 0, y.constant(0.5) / y)),
    Op.EXP: (lambda x: x.apply("exp"), lambda _, y: y),
    Op.LOG: (lambda x: x.apply("log"), lambda x, _: x.constant(1) / x),
    Op.SIN: (lambda x: x.apply("sin"), lambda x, _: x.apply("cos")),
    Op.COS: (lambda x: x.apply("cos"), lambda x, _: -x.apply("sin")),
    Op.TANH: (lambda x: x.apply("tanh"), lambda _, y: -(y * y) + 1),
    Op.SIGMOID: (_sigmoid, lambda _, y: y * (-y + 1)),
    Op.SOFTPLUS: (_softplus, lambda x, _: _sigmoid(x)),
}
"""Each function of one argument, and its derivative from that argument and its value."""


class NativeSteps(NamedTuple):
    addresses: tuple[int, int]
    """Those of the step and of its adjoint. They are 0 if the interpreter has to do both."""
    library: Library | None = None
    """The code, which must be kept for as long as the addresses are used."""


def native_steps(field: Program, inputs: int, tableau: Tableau) -> NativeSteps:
    """A field with a network is left to the interpreter, whose layers are vectorised."""
    if len(field.code) > MAX_INSTRUCTIONS or Op.DENSE in field.code["op"]:
        return NativeSteps((0, 0))
    return _build(field.code.tobytes(), tuple(field.outputs.tolist()), field.width, inputs, tableau)


@lru_cache(maxsize=32)
def _build(
    code: bytes, rates: tuple[int, ...], width: int, inputs: int, tableau: Tableau
) -> NativeSteps:
    field, library = Program(np.frombuffer(code, INSTRUCTION), np.array(rates), width), Library()
    _define_step(library, field, inputs, tableau)
    _define_adjoint(library, field, tableau)
    step, adjoint = library.compile(["step", "adjoint"])
    return NativeSteps((step, adjoint), library)


def _define_step(library: Library, field: Program, inputs: int, tableau: Tableau) -> None:
    (rows, values, curves, atol), (stop, since, rtol) = library.define("step", 4, 3)
    rates, states = field.outputs.tolist(), len(field.outputs)
    before, start = [rows[state] for state in range(states)], rows[states]
    slopes, size = [[rows[rate]] for rate in rates], stop - start
    for stage in range(1, tableau.stages):
        node, weights = tableau.nodes[stage], tableau.coupling[stage]
        row = {i: before[i] + size * _weighted_sum(slopes[i], weights) for i in range(states)}
        row[states] = stop if node == 1 else start + size * node
        gone = row[states] - since
        for i in range(inputs):
            a, b, c, d = (curves[TERMS * i + power] for power in range(TERMS))
            row[states + 1 + i] = a + gone * (b + gone * (c + gone * d))
        _run(field, values, row)
        for register, value in row.items():
            rows[stage * field.width + register] = value
        for own, rate in zip(slopes, rates, strict=True):
            own.append(row[rate])
    total = size.constant(0)
    for i in range(states):
        error = size * _weighted_sum(slopes[i], tableau.error)
        first, last = before[i].apply("fabs"), row[i].apply("fabs")
        share = (
            error / (atol[i] + rtol * first.where(">", last, first, last)) + (row[i] + error) * 0
        )
        total += share * share
    library.finish((total / states).apply("sqrt"))


def _define_adjoint(library: Library, field: Program, tableau: Tableau) -> None:
    """The first stage's slope always hands its gradient on, as to the last of the step before."""
    (rows, grad_stages, grad_state, grad_values), (size,) = library.define("adjoint", 4, 1)
    rates, states, last = field.outputs.tolist(), len(field.outputs), tableau.stages - 1
    slopes = [[grad_stages[stage * states + i] for i in range(states)] for stage in range(last + 1)]
    state, loaded, zero = [grad_state[i] for i in range(states)], Row(), size.constant(0)
    for stage in range(last, 0, -1):
        grad = Row()
        for rate, slope in zip(rates, slopes[stage], strict=True):
            _add(grad, rate, slope)
        row = {register: rows[stage * field.width + register] for register in range(field.width)}
        _run_backward(field, row, grad, loaded)
        for i in range(states):
            state[i] += grad.get(i, zero)
            scaled = size * (state[i] if stage == last else grad.get(i, zero))
            for earlier, weight in enumerate(tableau.coupling[stage]):
                slopes[earlier][i] += scaled * weight
    for i in range(states):
        grad_state[i] = state[i]
        for stage in range(last + 1):
            grad_stages[stage * states + i] = slopes[0][i] if stage == last else zero
    for place, gradient in loaded.items():
        grad_values[place] += gradient
    library.finish(zero)


def _run(field: Program, values: Array, row: Row) -> None:
    for op, target, _, left, right, _ in field.code.tolist():
        match op:
            case Op.LOAD:
                row[target] = values[left]
            case Op.ADD:
                row[target] = row[left] + row[right]
            case Op.SUBTRACT:
                row[target] = row[left] - row[right]
            case Op.MULTIPLY:
                row[target] = row[left] * row[right]
            case Op.DIVIDE:
                row[target] = row[left] / row[right]
            case Op.POWER:
                row[target] = row[left].apply("pow", row[right])
            case Op.MIN | Op.MAX:
                row[target] = _choose(op, row[left], row[right], row[left], row[right])
            case _:
                row[target] = FUNCTIONS[op][0](row[left])


def _run_backward(field: Program, row: Row, grad: Row, grad_values: Row) -> None:
    for op, target, _, left, right, _ in reversed(field.code.tolist()):
        if (weight := grad.get(target)) is None:
            continue
        if op == Op.LOAD:
            _add(grad_values, left, weight)
            continue
        terms = _pull_back(op, weight, row[left], row[right], row[target])
        for register, term in zip((left, right), terms, strict=False):
            # A term that nothing needs may be infinite, and 0 times that is NaN.
            _add(grad, register, weight.where("==", 0, 0, term) if op > Op.MULTIPLY else term)


def _pull_back(op: Op, weight: Scalar, left: Scalar, right: Scalar, value: Scalar) -> list[Scalar]:
    """The gradients of an instruction's arguments, given that of its value."""
    match op:
        case Op.ADD | Op.SUBTRACT:
            return [weight, weight if op == Op.ADD else -weight]
        case Op.MULTIPLY:
            return [weight * right, weight * left]
        case Op.DIVIDE:
            return [share := weight / right, -(share * value)]
        case Op.POWER:
            by_base = weight * right * left.apply("pow", right - 1)
            by_base = left.where("==", 0, right.where("==", 1, weight, 0), by_base)
            return [by_base, left.where(">", 0, weight * value * left.apply("log"), 0)]
        case Op.MIN | Op.MAX:
            return [_choose(op, left, right, weight, 0), _choose(op, left, right, 0, weight)]
    return [weight * FUNCTIONS[op][1](left, value)]


def _add(totals: Row, key: int, term: Scalar) -> None:
    totals[key] = totals[key] + term if key in totals else term


def _weighted_sum(terms: list[Scalar], weights: tuple[float, ...]) -> Scalar:
    first, *later = (term * weight for term, weight in zip(terms, weights, strict=True))
    return sum(later, first)
