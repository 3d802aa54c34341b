"""The functions of one argument and the dense layer that a program may apply, with derivatives.

No loop of the dense layer both stores and sums. One that did would choose its order of summing by
the arrays' addresses, and a resumed job would not repeat the last bit.
"""

import math

from bnode.solvers.dynamics.program import Floats, Op
from bnode.solvers.runtime.jit import inner, vectorised

# Beyond this, tanh is 1 to the last bit.
SATURATION = 20.0
DOUBLINGS = 6
# The Taylor series of expm1, highest power first. It suffices up to 2 SATURATION / 2^DOUBLINGS.
COEFFICIENTS = tuple(1 / math.factorial(power) for power in range(13, 0, -1))


@vectorised
def tanh_of_each(arguments: Floats, results: Floats) -> None:
    """tanh to within a few ulps. It has no calls, so unlike the C library's it vectorises.

    tanh |x| = −e / (e + 2) with e = expm1(−2|x|), and expm1(2z) = expm1(z) (expm1(z) + 2).
    """
    for i in range(len(results)):
        size = abs(arguments[i])
        small = (SATURATION if size > SATURATION else size) * (-2 / 2**DOUBLINGS)
        e = 0.0
        for power in range(len(COEFFICIENTS)):
            e = e * small + COEFFICIENTS[power]
        e *= small
        for _ in range(DOUBLINGS):
            e *= e + 2
        results[i] = math.copysign(e / (e + 2), arguments[i])


@inner
def sigmoid(x: float) -> float:
    return 1 / (1 + math.exp(-x))


@inner
def softplus(x: float) -> float:
    return max(x, 0.0) + math.log1p(math.exp(-abs(x)))


@inner
def value_of(op: int, x: float) -> float:
    if op == Op.COPY:
        return x
    if op == Op.RELU:
        return 0.0 if x < 0 else x
    if op == Op.ABS:
        return abs(x)
    if op == Op.SQRT:
        return math.sqrt(x)
    if op == Op.EXP:
        return math.exp(x)
    if op == Op.LOG:
        return math.log(x)
    if op == Op.SIN:
        return math.sin(x)
    if op == Op.COS:
        return math.cos(x)
    if op == Op.SIGMOID:
        return sigmoid(x)
    return softplus(x) if op == Op.SOFTPLUS else x * sigmoid(x)


@inner
def derivative_of(op: int, x: float, value: float) -> float:
    if op == Op.COPY:
        return 1.0
    if op == Op.RELU:
        return 1.0 if x > 0 else 0.0
    if op == Op.ABS:
        return math.copysign(1.0, x)
    if op == Op.SQRT:
        # Infinite at 0, where a state that starts or rests would turn every gradient into NaN.
        return 0.5 / value if value else 0.0
    if op == Op.EXP:
        return value
    if op == Op.LOG:
        return 1 / x
    if op == Op.SIN:
        return math.cos(x)
    if op == Op.COS:
        return -math.sin(x)
    if op == Op.TANH:
        return 1 - value * value
    if op == Op.SIGMOID:
        return value * (1 - value)
    gate = sigmoid(x)
    return gate if op == Op.SOFTPLUS else gate + value * (1 - gate)


@inner
def second_derivative_of(op: int, x: float, value: float) -> float:
    if op == Op.COPY or op == Op.RELU or op == Op.ABS:
        return 0.0
    if op == Op.SQRT:
        return -0.25 / (x * value) if x * value else 0.0
    if op == Op.EXP:
        return value
    if op == Op.LOG:
        return -1 / (x * x)
    if op == Op.SIN or op == Op.COS:
        return -value
    if op == Op.TANH:
        return -2 * value * (1 - value * value)
    if op == Op.SIGMOID:
        return value * (1 - value) * (1 - 2 * value)
    gate = sigmoid(x)
    return gate * (1 - gate) * (1 if op == Op.SOFTPLUS else 2 + x * (1 - 2 * gate))


@vectorised
def dense(weights: Floats, inputs: Floats, outputs: Floats, biased: bool) -> None:
    """Applies a dense layer whose weights and biases lie as `dense_places` says."""
    fan_in, units = len(inputs), len(outputs)
    biases = weights[fan_in * units :]
    for unit in range(units):
        outputs[unit] = biases[unit] if biased else 0.0
    if units > fan_in:
        _add_columns(weights, inputs, outputs)
    else:
        _add_products(weights, inputs, outputs)


@vectorised
def dense_backward(
    weights: Floats,
    inputs: Floats,
    grad_outputs: Floats,
    grad_weights: Floats,
    grad_inputs: Floats,
    biased: bool,
) -> None:
    """From the gradient of the outputs, adds to those of the weights and of the inputs."""
    fan_in, units = len(inputs), len(grad_outputs)
    grad_biases = grad_weights[fan_in * units :]
    for unit in range(units if biased else 0):
        grad_biases[unit] += grad_outputs[unit]
    if units > fan_in:
        _add_products(weights, grad_outputs, grad_inputs)
        _add_outer(inputs, grad_outputs, grad_weights)
    else:
        _add_columns(weights, grad_outputs, grad_inputs)
        _add_outer(grad_outputs, inputs, grad_weights)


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
