"""A small dense network as a list of operations on rows of numbers, with its ODEs unrolled.

One example is one column of those rows. The first rows hold its inputs, and each operation fills
later ones, so a backward pass finds every value where the forward pass left it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import accumulate, pairwise
from typing import NamedTuple

from torch import Tensor, nn

from bnode.models.network.layers.ode import OdeBlock
from bnode.models.network.layers.simple import Activation, Augment
from bnode.models.network.layers.stacks import Field, Residual, Time
from bnode.models.network.likelihoods import Bernoulli, Gaussian, LearnedNoise
from bnode.models.network.network import Network
from bnode.solvers.dense import ACTIVATIONS, Dense, DenseField

# The 3/8 rule, which is torchdiffeq's rk4. The last row weighs the slopes in the new state.
RK4 = ((), (1 / 3,), (-1 / 3, 1.0), (1.0, -1.0, 1.0), (1 / 8, 3 / 8, 3 / 8, 1 / 8))
ACTIVATION_NAMES = list(ACTIVATIONS)


class Kind(IntEnum):
    FILL = 0
    """Sets the target to `factor`."""
    ADD = 1
    """Adds `factor` times the source to the target."""
    AFFINE = 2
    """Sets the target to a matrix times the source, plus a bias."""
    ACTIVATE = 3
    """Applies an activation to the target, in place."""


class Head(IntEnum):
    """What the likelihood makes of the network's `outputs`, and of as many `noises`."""

    LOGITS = 0
    LOG_NOISE = 1
    LEARNED_NOISE = 2


class Operation(NamedTuple):
    kind: Kind
    target: int
    """The first of the `width` rows that it writes."""
    width: int
    source: int = 0
    inputs: int = 0
    """How many rows an affine operation reads."""
    matrix: int = 0
    """Where its matrix, [width, inputs], begins in a position. Its bias follows the matrix."""
    activation: int = 0
    factor: float = 0.0


@dataclass(frozen=True)
class Program:
    operations: tuple[Operation, ...]
    rows: int
    inputs: int
    head: Head
    outputs: range
    """The rows of the logits, or of the targets' means."""
    noises: range
    returned: range
    """The rows that the network itself returns."""

    @classmethod
    def of(cls, network: Network) -> "Program":
        """For a network whose spec has a `dense_cost`."""
        builder, likelihood = _Builder(network), network.likelihood
        inputs = builder.rows(network.shapes[network.fixed_layers][0])
        outputs = builder.through(list(network.layers)[network.fixed_layers :], inputs)
        head, noises, returned = Head.LOGITS, range(0), outputs
        if isinstance(likelihood, Bernoulli):
            outputs = builder.joined(0.0, outputs)
        elif isinstance(likelihood, LearnedNoise):
            half = len(outputs) // 2
            head, outputs, noises = Head.LEARNED_NOISE, outputs[:half], outputs[half:]
        elif isinstance(likelihood, Gaussian):
            head, noises = Head.LOG_NOISE, builder.constants(likelihood.log_noise)
        sizes = builder.used, len(inputs)
        return cls(tuple(builder.operations), *sizes, head, outputs, noises, returned)


class _Builder:
    def __init__(self, network: Network) -> None:
        weights = list(network.parameters())
        starts = accumulate((weight.numel() for weight in weights), initial=0)
        self._starts = dict(zip(weights, starts, strict=False))
        self.operations: list[Operation] = []
        self.used = 0

    def rows(self, count: int) -> range:
        self.used += count
        return range(self.used - count, self.used)

    def through(self, layers: Iterable[nn.Module], rows: range, time: float = 0.0) -> range:
        for layer in layers:
            match layer:
                case Dense():
                    mapped = self._affine(rows, layer.out_features, layer.weight)
                    rows = self._activated(mapped, layer.activation)
                case Activation():
                    rows = self._activated(self.joined(rows), layer.name)
                case Residual():
                    ways = (self.through(way, rows, time) for way in (layer.layers, layer.shortcut))
                    rows = self._activated(self._sum([(1.0, it) for it in ways]), layer.activation)
                case Augment():
                    rows = self.joined(rows, *[0.0] * layer.size)
                case Time():
                    rows = self.joined(rows, time)
                case OdeBlock():
                    rows = self._solved(layer, rows)
                case _:
                    assert isinstance(layer, nn.Flatten)
        return rows

    def joined(self, *parts: range | float) -> range:
        """Copies of some rows, and constants, end to end."""
        first = self.used
        for part in parts:
            if isinstance(part, range):
                self._sum([(1.0, part)])
            else:
                self.operations.append(Operation(Kind.FILL, self.rows(1).start, 1, factor=part))
        return range(first, self.used)

    def constants(self, values: Tensor) -> range:
        """Rows that are the same for every example. Sampled ones are a bias with no matrix."""
        if isinstance(values, nn.Parameter):
            return self._affine(range(0), len(values), values)
        return self.joined(*values.tolist())

    def _affine(self, source: range, width: int, weight: Tensor) -> range:
        target, at = self.rows(width), self._starts[weight]  # type: ignore[index]
        self.operations.append(
            Operation(Kind.AFFINE, target.start, width, source.start, len(source), at)
        )
        return target

    def _activated(self, rows: range, name: str) -> range:
        if name != "none":
            code = ACTIVATION_NAMES.index(name)
            self.operations.append(Operation(Kind.ACTIVATE, rows.start, len(rows), activation=code))
        return rows

    def _sum(self, terms: Sequence[tuple[float, range]]) -> range:
        target = self.rows(len(terms[0][1]))
        self.operations.append(Operation(Kind.FILL, target.start, len(target)))
        self.operations += [
            Operation(Kind.ADD, target.start, len(target), source.start, factor=factor)
            for factor, source in terms
        ]
        return target

    def _solved(self, block: OdeBlock, state: range) -> range:
        field, options = block.field, block.options
        assert isinstance(field, DenseField | Field)
        coupling = RK4 if options.method == "rk4" else options.tableau.coupling
        times = block.fixed_times()
        for start, size in ((it, times[1] - times[0]) for it in times[:-1]):
            slopes, stage = list[range](), state
            for row, following in pairwise(coupling):
                time = start + size * sum(row)
                given = self.joined(stage, time) if field.time_input else stage
                slopes.append(self.through(field, given, time))
                terms = [(size * it, slope) for it, slope in zip(following, slopes, strict=True)]
                stage = self._sum([(1.0, state), *terms])
            state = stage
        return state


def outputs_of(program: Program, positions: Tensor, inputs: Tensor) -> Tensor:
    """What `Network` gives for many positions at once, shaped [position, example, output].

    `positions` is shaped [position, parameter], and `inputs` come from `Network.features`.
    """
    values = inputs.new_empty(program.rows, len(positions), len(inputs))
    values[: program.inputs] = inputs.T[:, None]
    for kind, first, width, source, count, at, activation, factor in program.operations:
        target = values[first : first + width]
        if kind is Kind.FILL:
            target.fill_(factor)
        elif kind is Kind.ADD:
            target.add_(values[source : source + width], alpha=factor)
        elif kind is Kind.ACTIVATE:
            target.copy_(ACTIVATIONS[ACTIVATION_NAMES[activation]](target))
        else:
            matrix, bias = positions[:, at:][:, : width * (count + 1)].split(
                [width * count, width], dim=1
            )
            read = values[source : source + count].transpose(0, 1)
            mapped = bias[..., None].baddbmm(matrix.unflatten(1, (width, count)), read)
            target.copy_(mapped.transpose(0, 1))
    return values[program.returned.start : program.returned.stop].permute(1, 2, 0)
