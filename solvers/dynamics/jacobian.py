"""Differentiates a field's program, into a program for its Jacobian.

As the Jacobian is a program like any other, running it backward gives the second derivatives that
the gradient of a Rosenbrock step needs. Only entries that can differ from 0 are worked out.
"""

from typing import NamedTuple

import numpy as np

from bnode.solvers.dynamics.program import Assembler, Integers, Op, Program

OTHER_BIT = 62

Tangent = dict[int, int]
"""By each variable that a register depends on, the register of its derivative by that one."""


class Jacobian(NamedTuple):
    """A field's derivatives by its states and by time."""

    program: Program
    """It goes on from a row of the field, after which each input's slope in time must follow."""
    entries: Integers
    """Shaped [output, 2]: the rate, and the state. The state after the last stands for time."""
    reads: Integers
    """For each rate, a bit for each state that it reads. Time and late states share OTHER_BIT."""


def differentiate(field: Program, inputs: int) -> Jacobian:
    """The Jacobian of a field with that many inputs."""
    tangents = _Tangents(field, inputs)
    for op, target, count, left, right, fan_in in field.code.tolist():
        if op >= Op.DENSE:
            arguments = range(left, left + (fan_in or count))
            tangents.through_run(Op(op), range(target, target + count), arguments, right)
        elif op != Op.LOAD:
            tangents.through_operator(Op(op), target, left, right)
    found = {
        (rate, variable): register
        for rate, output in enumerate(field.outputs.tolist())
        for variable, register in tangents.of(output).items()
    }
    entries = np.array(list(found), np.int64).reshape(-1, 2)
    reads, states = np.zeros(len(field.outputs), np.int64), len(field.outputs)
    for rate, variable in found:
        reads[rate] |= 1 << (OTHER_BIT if variable == states else min(variable, OTHER_BIT))
    return Jacobian(tangents.assembler.finish(list(found.values())), entries, reads)


class _Tangents:
    """Forward-mode differentiation, for all variables at once."""

    def __init__(self, field: Program, inputs: int) -> None:
        time = len(field.outputs)
        self.assembler = assembler = Assembler(time, inputs, field.width + inputs)
        self._zero, self._one = assembler.apply(Op.WHOLE, 0), assembler.apply(Op.WHOLE, 1)
        self._tangents = {variable: {variable: self._one} for variable in range(time + 1)}
        for number, register in enumerate(assembler.inputs):
            self._tangents[register] = {time: field.width + number}

    def of(self, register: int) -> Tangent:
        return self._tangents.get(register, {})

    def through_operator(self, op: Op, target: int, left: int, right: int) -> None:
        apply, tangent = self.assembler.apply, Tangent()
        if self.of(left):
            tangent = self._times(self._by_left(op, target, left, right), self.of(left))
        if self.of(right):
            later = self._times(self._by_right(op, target, left, right), self.of(right))
            combine = Op.SUBTRACT if op in (Op.SUBTRACT, Op.DIVIDE) else Op.ADD
            for variable, term in later.items():
                is_first = combine == Op.ADD and variable not in tangent
                earlier = tangent.get(variable, self._zero)
                tangent[variable] = term if is_first else apply(combine, earlier, term)
        self._tangents[target] = tangent

    def through_run(self, op: Op, targets: range, arguments: range, place: int) -> None:
        assembler = self.assembler
        variables = sorted({variable for each in arguments for variable in self.of(each)})
        if variables and op not in (Op.DENSE, Op.COPY):
            slopes = assembler.apply_to_each(Op.SLOPE, arguments, targets.start, op)
        for variable in variables:
            run = assembler.gather([self.of(each).get(variable, self._zero) for each in arguments])
            if op == Op.DENSE:
                run = assembler.dense(run, len(targets), place, Op.LINEAR)
            elif op != Op.COPY:
                run = assembler.apply_to_each(Op.PRODUCTS, run, slopes.start)
            for target, register in zip(targets, run, strict=True):
                self._tangents.setdefault(target, {})[variable] = register

    def _by_left(self, op: Op, target: int, left: int, right: int) -> int:
        apply = self.assembler.apply
        match op:
            case Op.MULTIPLY:
                return right
            case Op.DIVIDE:
                return apply(Op.DIVIDE, self._one, right)
            case Op.POWER:
                lower = apply(Op.FINITE_POWER, left, apply(Op.SUBTRACT, right, self._one))
                return apply(Op.MULTIPLY, right, lower)
            case Op.MIN | Op.MAX:
                return apply(Op.CHOICE, left, target)
        return self._one

    def _by_right(self, op: Op, target: int, left: int, right: int) -> int:
        """For a difference and a quotient, the derivative's negative."""
        apply = self.assembler.apply
        match op:
            case Op.MULTIPLY:
                return left
            case Op.DIVIDE:
                return apply(Op.DIVIDE, target, right)
            case Op.POWER:
                return apply(Op.MULTIPLY, target, apply(Op.LOG, left))
            case Op.MIN | Op.MAX:
                return apply(Op.SUBTRACT, self._one, apply(Op.CHOICE, left, target))
        return self._one

    def _times(self, factor: int, tangent: Tangent) -> Tangent:
        def product(term: int) -> int:
            if self._one in (factor, term):
                return term if factor == self._one else factor
            return self.assembler.apply(Op.MULTIPLY, factor, term)

        return {variable: product(term) for variable, term in tangent.items()}
