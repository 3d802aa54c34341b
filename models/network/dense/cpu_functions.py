"""Activations and likelihoods over a tile of examples, written so that LLVM vectorises them."""

import math

import numpy as np

from bnode.models.network.dense.program import ACTIVATION_NAMES
from bnode.models.network.likelihoods import LEAST_NOISE
from bnode.solvers.runtime.jit import inner, vectorised
from bnode.solvers.runtime.lanes import Floats

TILE = 64
# A plain number would turn Numba's arithmetic to float64.
ZERO, HALF, ONE, TWO, LEAK, FLOOR = np.array([0, 0.5, 1, 2, 0.01, LEAST_NOISE], np.float32)
LOG2_E, LOG_2, MOST = np.array([math.log2(math.e), math.log(2), 87], np.float32)
TAYLOR = tuple(np.float32(1 / math.factorial(power)) for power in range(7, -1, -1))
RELU, LEAKY_RELU, TANH, SIGMOID, SILU, ELU, SOFTPLUS = map(
    ACTIVATION_NAMES.index, ("relu", "leaky_relu", "tanh", "sigmoid", "silu", "elu", "softplus")
)


@vectorised
def _exp(power: np.float32) -> np.float32:
    """2ⁿ times a short series. A loop that called the C library's could not be vectorised."""
    power = -MOST if power < -MOST else MOST if power > MOST else power
    doublings = np.floor(power * LOG2_E + HALF)
    rest, series = power - doublings * LOG_2, ZERO
    for coefficient in TAYLOR:
        series = series * rest + coefficient
    exact: np.float32 = series * np.int32((np.int32(doublings) + 127) << 23).view(np.float32)
    return exact


@vectorised
def activate(activation: int, values: Floats, slopes: Floats) -> None:
    """Applies the activation to `values` in place, and leaves its derivative in `slopes`."""
    if activation in (RELU, LEAKY_RELU):
        below = ZERO if activation == RELU else LEAK
        for at in range(len(values)):
            slope = ONE if values[at] > ZERO else below
            values[at], slopes[at] = slope * values[at], slope
    elif activation == TANH:
        for at in range(len(values)):
            value = ONE - TWO / (ONE + _exp(TWO * values[at]))
            values[at], slopes[at] = value, ONE - value * value
    elif activation == SILU:
        for at in range(len(values)):
            z, gate = values[at], ONE / (ONE + _exp(-values[at]))
            values[at], slopes[at] = z * gate, gate * (ONE + z * (ONE - gate))
    else:
        for at in range(len(values)):
            values[at], slopes[at] = _rarer(activation, values[at])


@inner
def _rarer(activation: int, z: float) -> tuple[float, float]:
    sigmoid = 1 / (1 + math.exp(-z))
    if activation == SIGMOID:
        return sigmoid, sigmoid * (1 - sigmoid)
    if activation == SOFTPLUS:
        return max(z, 0.0) + math.log1p(math.exp(-abs(z))), sigmoid
    if activation == ELU:
        return (z, 1.0) if z > 0 else (math.expm1(z), math.exp(z))
    below = (1 + math.erf(z / math.sqrt(2))) / 2
    return z * below, below + z * math.exp(-z * z / 2) / math.sqrt(2 * math.pi)


@vectorised
def categorical(logits: Floats, classes: Floats, gradients: Floats) -> float:
    """The log likelihood of `classes`, [example]. The others have a row for each class."""
    total = 0.0
    for example in range(len(classes)):
        own, found, exps = logits[example::TILE], gradients[example::TILE], ZERO
        most, chosen = own[0], int(classes[example])
        for logit in own:
            most = max(most, logit)
        for row in range(len(own)):
            found[row] = _exp(own[row] - most)
            exps += found[row]
        for row in range(len(own)):
            found[row] *= -ONE / exps
        found[chosen] += ONE
        total += own[chosen] - most - math.log(exps)
    return total


@vectorised
def gaussian(
    learned: bool, means: Floats, noises: Floats, targets: Floats, gradients: tuple[Floats, Floats]
) -> float:
    """The log likelihood of one target. It writes the gradients of the means and of the noises."""
    to_means, to_noises = gradients
    total = 0.0
    for example in range(len(targets)):
        log_noise = given = noises[example]
        if learned:
            small = _exp(-abs(given))
            noise = FLOOR + max(given, ZERO) + math.log1p(small)
            slope = (ONE if given > ZERO else small) / ((ONE + small) * noise)
            log_noise = math.log(noise)
        else:
            noise, slope = _exp(given), ONE
        score = (targets[example] - means[example]) / noise
        to_means[example], to_noises[example] = score / noise, (score * score - ONE) * slope
        total -= HALF * score * score + log_noise
    return total
