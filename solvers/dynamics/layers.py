"""A dense layer and its derivatives, with the weights laid out as `dense_places` says.

No loop both stores and sums. One that did would choose its order of summing by the arrays'
addresses, and a resumed job would not repeat the last bit.
"""

from bnode.solvers.compiling import vectorised
from bnode.solvers.dynamics.program import Floats


@vectorised
def dense(weights: Floats, inputs: Floats, outputs: Floats) -> None:
    fan_in, units = len(inputs), len(outputs)
    biases = weights[fan_in * units :]
    for unit in range(units):
        outputs[unit] = biases[unit]
    if units > fan_in:
        _add_columns(weights, inputs, outputs)
    else:
        _add_products(weights, inputs, outputs)


@vectorised
def dense_backward(
    weights: Floats, inputs: Floats, to_outputs: Floats, to_weights: Floats, to_inputs: Floats
) -> None:
    """Each `to_` is the gradient with respect to that. The last two are added to."""
    fan_in, units = len(inputs), len(to_outputs)
    to_biases = to_weights[fan_in * units :]
    for unit in range(units):
        to_biases[unit] += to_outputs[unit]
    if units > fan_in:
        _add_products(weights, to_outputs, to_inputs)
        _add_outer(inputs, to_outputs, to_weights)
    else:
        _add_columns(weights, to_outputs, to_inputs)
        _add_outer(to_outputs, inputs, to_weights)


@vectorised
def _add_columns(matrix: Floats, short: Floats, long: Floats) -> None:
    for i in range(len(short)):
        line, factor = matrix[i * len(long) :], short[i]
        for j in range(len(long)):
            long[j] += factor * line[j]


@vectorised
def _add_products(matrix: Floats, long: Floats, short: Floats) -> None:
    for i in range(len(short)):
        line, total = matrix[i * len(long) :], 0.0
        for j in range(len(long)):
            total += line[j] * long[j]
        short[i] += total


@vectorised
def _add_outer(short: Floats, long: Floats, matrix: Floats) -> None:
    for i in range(len(short)):
        line, factor = matrix[i * len(long) :], short[i]
        for j in range(len(long)):
            line[j] += factor * long[j]
