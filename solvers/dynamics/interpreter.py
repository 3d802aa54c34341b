"""Runs a program forward, and backward for its gradient."""

import math

import numpy as np
from numpy.typing import NDArray

from bnode.solvers.dynamics.functions import (
    dense,
    dense_backward,
    derivative_of,
    second_derivative_of,
    tanh_of_each,
    value_of,
)
from bnode.solvers.dynamics.program import Floats, Op, Program
from bnode.solvers.runtime.jit import inner, kernel


@inner
def run(code: NDArray[np.void], values: Floats, row: Floats) -> None:
    """Fills in the other registers of a row that holds the states, the time and the inputs."""
    for index in range(len(code)):
        line = code[index]
        op, target, left, right = line["op"], line["target"], line["left"], line["right"]
        if op == Op.LOAD:
            row[target] = values[left]
        elif op == Op.MULTIPLY:
            row[target] = row[left] * row[right]
        elif op == Op.ADD:
            row[target] = row[left] + row[right]
        elif op == Op.SUBTRACT:
            row[target] = row[left] - row[right]
        elif op == Op.DIVIDE:
            row[target] = row[left] / row[right]
        elif op == Op.POWER:
            row[target] = row[left] ** row[right]
        elif op == Op.MIN or op == Op.MAX:
            row[target] = row[_chosen(op, row, left, right)]
        elif op == Op.DENSE or op == Op.LINEAR:
            inputs = row[left : left + line["fan_in"]]
            dense(values[right:], inputs, row[target : target + line["count"]], op == Op.DENSE)
        elif op >= Op.WHOLE:
            _run_tangent(line, row)
        elif op == Op.TANH:
            tanh_of_each(row[left:], row[target : target + line["count"]])
        else:
            for i in range(line["count"]):
                row[target + i] = value_of(op, row[left + i])


@inner
def run_backward(
    code: NDArray[np.void], values: Floats, row: Floats, grad_row: Floats, grad_values: Floats
) -> None:
    """From the outputs' gradients in `grad_row`, adds up those of all registers and values."""
    for index in range(len(code) - 1, -1, -1):
        line = code[index]
        op, target, left, right = line["op"], line["target"], line["left"], line["right"]
        weight = grad_row[target]
        if weight == 0 and line["count"] == 1:
            continue  # A term that nothing needs may be infinite, and 0 times that is NaN.
        if op == Op.LOAD:
            grad_values[left] += weight
        elif op == Op.MULTIPLY:
            grad_row[left] += weight * row[right]
            grad_row[right] += weight * row[left]
        elif op == Op.ADD or op == Op.SUBTRACT:
            grad_row[left] += weight
            grad_row[right] += weight if op == Op.ADD else -weight
        elif op == Op.DIVIDE:
            grad_row[left] += weight / row[right]
            grad_row[right] -= weight * row[target] / row[right]
        elif op == Op.POWER or op == Op.FINITE_POWER:
            # At a base of 0 the derivative is 0, or else infinite and dropped as that of sqrt is.
            if row[left] != 0 or row[right] == 1:
                grad_row[left] += weight * row[right] * row[left] ** (row[right] - 1)
            if row[left] > 0:
                grad_row[right] += weight * row[target] * math.log(row[left])
        elif op == Op.MIN or op == Op.MAX:
            grad_row[_chosen(op, row, left, right)] += weight
        elif op == Op.DENSE or op == Op.LINEAR:
            end, grad_outputs = left + line["fan_in"], grad_row[target : target + line["count"]]
            dense_backward(
                values[right:],
                row[left:end],
                grad_outputs,
                grad_values[right:],
                grad_row[left:end],
                op == Op.DENSE,
            )
        elif op >= Op.WHOLE:
            _run_tangent_backward(line, row, grad_row)
        elif op == Op.TANH:
            for i in range(line["count"]):
                grad_row[left + i] += grad_row[target + i] * (1 - row[target + i] * row[target + i])
        else:
            for i in range(line["count"]):
                slope = derivative_of(op, row[left + i], row[target + i])
                grad_row[left + i] += grad_row[target + i] * slope


@inner
def _run_tangent(line: np.void, row: Floats) -> None:
    op, target, left, right = line["op"], line["target"], line["left"], line["right"]
    if op == Op.WHOLE:
        row[target] = left
    elif op == Op.CHOICE:
        row[target] = row[left] == row[right]
    elif op == Op.FINITE_POWER:
        row[target] = row[left] ** row[right] if row[left] != 0 or row[right] >= 0 else 0.0
    elif op == Op.SLOPE:
        function = np.int64(line["fan_in"]).item()
        for i in range(line["count"]):
            row[target + i] = derivative_of(function, row[left + i], row[right + i])
    else:
        for i in range(line["count"]):
            row[target + i] = row[left + i] * row[right + i]


@inner
def _run_tangent_backward(line: np.void, row: Floats, grad_row: Floats) -> None:
    op, target, left, right = line["op"], line["target"], line["left"], line["right"]
    if op == Op.SLOPE:
        function = np.int64(line["fan_in"]).item()
        for i in range(line["count"]):
            bend = second_derivative_of(function, row[left + i], row[right + i])
            grad_row[left + i] += grad_row[target + i] * bend
    elif op == Op.PRODUCTS:
        for i in range(line["count"]):
            grad_row[left + i] += grad_row[target + i] * row[right + i]
            grad_row[right + i] += grad_row[target + i] * row[left + i]


@inner
def _chosen(op: int, row: Floats, left: int, right: int) -> int:
    """The register that min or max passes on. A NaN wins, so that it cannot be hidden."""
    wins = row[left] <= row[right] if op == Op.MIN else row[left] >= row[right]
    return left if wins or math.isnan(row[left]) else right


@kernel
def tabulate(program: Program, values: Floats, rows: Floats) -> None:
    """Runs `program` on each of `rows`, which are shaped [point, register]."""
    for index in range(len(rows)):
        run(program.code, values, rows[index])
