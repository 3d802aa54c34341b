"""Translates a model's expressions into a program. A term that recurs is worked out once."""

from collections.abc import Iterable, Sequence

from bnode.models.dynamics.layout import Layout
from bnode.solvers.dynamics.program import Assembler, Op, Program
from bnode.spec.dynamics.expression import CONSTANTS, TIME, Call, Name, Node, Number, parse
from bnode.spec.dynamics.model import SeriesModel

OPERATORS = {"+": Op.ADD, "-": Op.SUBTRACT, "*": Op.MULTIPLY, "/": Op.DIVIDE, "^": Op.POWER}
# Up to this power, products are quicker than `pow`.
MAX_MULTIPLIED_POWER = 8


class Translator:
    def __init__(
        self, model: SeriesModel, layout: Layout, states: Sequence[str], inputs: Sequence[str]
    ) -> None:
        """The program's row starts with `states`, the time and `inputs`.

        A name that the model does not have is read from the layout's slot of that name.
        """
        self._model, self._layout = model, layout
        self._assembler = Assembler(len(states), len(inputs))
        names = [*states, TIME, *inputs]
        self._registers: dict[Node, int] = {Name(name): place for place, name in enumerate(names)}
        self._outputs: dict[tuple[str, tuple[Node, ...]], range] = {}
        self._floors: dict[str, Node] = {}

    def program(self, outputs: Iterable[Node]) -> Program:
        """The program whose outputs are the values of those expressions."""
        return self._assembler.finish(list(map(self._register, outputs)))

    def origin(self, register: int) -> Node | None:
        """The part of an expression whose value that register holds."""
        return next((node for node, held in self._registers.items() if held == register), None)

    def _register(self, node: Node) -> int:
        if node not in self._registers:
            self._registers[node] = self._translate(node)
        return self._registers[node]

    def _translate(self, node: Node) -> int:
        assembler, layout = self._assembler, self._layout
        match node:
            case Number(value):
                return assembler.load(layout.constant(value))
            case Name(name) if name in self._model.quantities:
                return self._register(parse(self._model.quantities[name].value))
            case Name(name) if name in self._model.parameters:
                return assembler.load(layout.parameter(name))
            case Name(name):
                return assembler.load(layout.slot(name, CONSTANTS.get(name, 0.0)))
            case Call("^", (base, Number(power))) if power in range(1, MAX_MULTIPLIED_POWER + 1):
                lower = Call("^", (base, Number(power - 1)))
                return self._register(Call("*", (lower, base)) if power > 1 else base)
            case Call(name, arguments, output) if name in self._model.networks:
                if (name, arguments) not in self._outputs:
                    self._outputs[name, arguments] = self._network(name, arguments)
                scale = Number(self._model.networks[name].output_scale[output or 0])
                unscaled = self._outputs[name, arguments][output or 0]
                return assembler.apply(Op.MULTIPLY, unscaled, self._register(scale))
        op, (first, *others) = OPERATORS.get(node.name) or Op[node.name.upper()], node.arguments
        first = self._floored(first) if op in (Op.SQRT, Op.POWER) else first
        return assembler.apply(op, *map(self._register, (first, *others)))

    def _floored(self, radicand: Node) -> Node:
        """The radicand, made 0 where it is below 0 by no more than the solver's tolerance.

        A tank that drains as sqrt(h) empties in finite time, and no step ends exactly on 0.
        Further below 0 the root is still NaN, since there the model is at fault.
        """
        match radicand:
            case Name(name) if name in self._model.quantities:
                if name not in self._floors:
                    self._floors[name] = self._floored(parse(self._model.quantities[name].value))
                return self._floors[name]
            case Call("*", factors):
                return Call("*", tuple(map(self._floored, factors)))
            case Call("/", (numerator, denominator)):
                return Call("/", (self._floored(numerator), denominator))
        if not (slack := self._tolerance(radicand)):
            return radicand
        shifted = Call("+", (radicand, Number(slack)))
        return Call("max", (radicand, Call("min", (Number(0.0), Call("+", (shifted, shifted))))))

    def _tolerance(self, node: Node) -> float:
        """The solver's absolute tolerance of a state, or of a sum with states. Otherwise 0."""
        match node:
            case Name(name) if name in self._model.states:
                return self._model.tolerance(name)
            case Call("+" | "-", terms):
                return sum(map(self._tolerance, terms))
        return 0.0

    def _network(self, name: str, arguments: Sequence[Node]) -> range:
        network, assembler = self._model.networks[name], self._assembler
        standardised = [
            self._register(Call("*", (Call("-", (argument, Number(mean))), Number(1 / scale))))
            for argument, mean, scale in zip(
                arguments, network.input_mean, network.input_scale, strict=True
            )
        ]
        registers = assembler.gather(standardised)
        for number, (_, units) in enumerate(network.layers()):
            if number:
                registers = assembler.apply_to_each(Op[network.activation.upper()], registers)
            registers = assembler.dense(registers, units, self._layout.layer_starts[name, number])
        return registers
