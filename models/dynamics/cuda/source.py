"""Writes a program's instructions as two CUDA functions: its value, and its gradient.

Their arguments and results are spread over a warp's lanes: the states; the time and the inputs;
and the outputs. The text comes from the instructions alone, and never from a spec's.
"""

from collections.abc import Iterator, Sequence

from bnode.solvers.dynamics.program import Floats, Op, Program


def write_functions(
    name: str, program: Program, states: int, given: int, constants: Floats, parameters: int
) -> str:
    """C++ for `name` and `name_backward`. `given` counts the time and the inputs.

    Values from the place `parameters` on never change, and are taken from `constants`.
    """
    writer = _Writer(program, states, given, constants, parameters)
    forward, backward = "\n  ".join(writer.forward()), "\n  ".join(writer.backward())
    start = f"__device__ __noinline__ double {name}"
    return (
        f"{start}(double state, double given) {{\n  {forward}\n  return outputs.held[0];\n}}\n"
        f"{start}_backward(double state, double given, double gradient, bool keeps) {{\n"
        f"  {forward}\n  {backward}\n  return grad_states.held[0];\n}}\n"
    )


class _Writer:
    """Register n is the variable rn, with the gradient gn. A network's layer is a `Spread`."""

    def __init__(
        self, program: Program, states: int, given: int, constants: Floats, parameters: int
    ) -> None:
        self._code = [(Op(op), *rest) for op, *rest in program.code.tolist()]
        self._outputs, self._states, self._given = program.outputs.tolist(), states, given
        self._constants, self._parameters = constants, parameters
        self._layers: dict[int, int] = {}
        """By each register of a layer, the layer's first."""
        for op, target, count, left, _, _ in self._code:
            if op is Op.DENSE or (op > Op.DENSE and left in self._layers):
                self._layers |= dict.fromkeys(range(target, target + count), target)

    def forward(self) -> Iterator[str]:
        for register in range(self._states + self._given):
            source, lane = (
                ("state", register)
                if register < self._states
                else ("given", register - self._states)
            )
            yield f"const double r{register} = from_lane({source}, {lane});"
        for op, target, count, left, right, fan_in in self._code:
            if op is Op.LOAD:
                value = (
                    f"values[{left}]"
                    if left < self._parameters
                    else float(self._constants[left]).hex()
                )
            elif op < Op.DENSE:
                value = f"apply<OP_{op.name}>({self._value(left)}, {self._value(right)})"
            elif op is Op.DENSE:
                if left not in self._layers:
                    yield from self._gather(f"inputs{target}", range(left, left + fan_in))
                value = f"Dense<{count}, {fan_in}, {right}>::apply({self._inputs(target, left)})"
            else:
                value = f"apply<OP_{op.name}>(r{left})"
            yield f"const auto r{target} = {value};"
        yield from self._gather("outputs", self._outputs)

    def backward(self) -> Iterator[str]:
        yield from (f"double g{register} = 0;" for register in range(self._states + self._given))
        for _, target, count, *_ in self._code:
            yield f"{f'Spread<{count}>' if target in self._layers else 'double'} g{target} = {{}};"
        for lane, register in enumerate(self._outputs):
            yield self._add(register, f"from_lane(gradient, {lane})")
        for line in reversed(self._code):
            yield from self._pull_back(*line)
        yield f"Spread<{self._states}> grad_states = {{}};"
        yield from (f"grad_states.add({state}, g{state});" for state in range(self._states))

    def _pull_back(
        self, op: Op, target: int, count: int, left: int, right: int, fan_in: int
    ) -> Iterator[str]:
        if op is Op.LOAD:
            if left < self._parameters:
                yield f"if (keeps) add_gradient({left}, g{target});"
        elif op < Op.DENSE:
            arguments = f"g{target}, {self._value(left)}, {self._value(right)}, r{target}"
            yield f"const double2 terms{target} = pull_back<OP_{op.name}>({arguments});"
            yield from (self._add(left, f"terms{target}.x"), self._add(right, f"terms{target}.y"))
        elif op is Op.DENSE:
            arguments = f"g{target}, {self._inputs(target, left)}, keeps"
            term = f"Dense<{count}, {fan_in}, {right}>::pull_back({arguments})"
            if left in self._layers:
                yield f"g{left} = {term};"
            else:
                yield f"const auto terms{target} = {term};"
                yield from (self._add(left + i, f"terms{target}.at({i})") for i in range(fan_in))
        else:
            # Only the next layer reads a hidden one, so its gradient has no other terms.
            operator = "=" if left in self._layers else "+="
            yield f"g{left} {operator} pull_back<OP_{op.name}>(g{target}, r{left}, r{target});"

    def _gather(self, name: str, registers: Sequence[int]) -> Iterator[str]:
        yield f"Spread<{len(registers)}> {name} = {{}};"
        yield from (f"{name}.add({i}, {self._value(it)});" for i, it in enumerate(registers))

    def _inputs(self, target: int, left: int) -> str:
        return f"r{left}" if left in self._layers else f"inputs{target}"

    def _value(self, register: int) -> str:
        if (first := self._layers.get(register)) is None:
            return f"r{register}"
        return f"r{first}.at({register - first})"

    def _add(self, register: int, term: str) -> str:
        if (first := self._layers.get(register)) is None:
            return f"g{register} += {term};"
        return f"g{first}.add({register - first}, {term});"
