"""Builds small functions of float64 in LLVM, and lets a Numba kernel call them by their address.

That takes milliseconds, where Numba would take many seconds to compile the kernel anew.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic

DOUBLE = ir.DoubleType()


@dataclass(frozen=True)
class Scalar:
    """A float64 within a function. Arithmetic on it adds instructions to that function."""

    builder: Any
    value: Any

    def __add__(self, other: "Scalar | float") -> "Scalar":
        return self._like(self.builder.fadd(self.value, self._of(other)))

    def __sub__(self, other: "Scalar | float") -> "Scalar":
        return self._like(self.builder.fsub(self.value, self._of(other)))

    def __mul__(self, other: "Scalar | float") -> "Scalar":
        return self._like(self.builder.fmul(self.value, self._of(other)))

    def __truediv__(self, other: "Scalar | float") -> "Scalar":
        return self._like(self.builder.fdiv(self.value, self._of(other)))

    def __neg__(self) -> "Scalar":
        return self._like(self.builder.fneg(self.value))

    def constant(self, value: float) -> "Scalar":
        return self._like(self._of(value))

    def apply(self, function: str, *others: "Scalar | float") -> "Scalar":
        """Calls a function of the C library, such as `exp`."""
        module, arguments = self.builder.module, [self.value, *map(self._of, others)]
        kind = ir.FunctionType(DOUBLE, [DOUBLE] * len(arguments))
        known = module.globals.get(function) or ir.Function(module, kind, function)
        known.attributes.add("readnone")
        return self._like(self.builder.call(known, arguments))

    def where(
        self,
        relation: str,
        other: "Scalar | float",
        then: "Scalar | float",
        otherwise: "Scalar | float",
    ) -> "Scalar":
        """`then` if the relation, such as `<=`, holds and neither side is NaN."""
        holds = self.builder.fcmp_ordered(relation, self.value, self._of(other))
        return self._like(self.builder.select(holds, self._of(then), self._of(otherwise)))

    def _of(self, other: "Scalar | float") -> Any:
        return other.value if isinstance(other, Scalar) else DOUBLE(float(other))

    def _like(self, value: Any) -> "Scalar":
        return Scalar(self.builder, value)


@dataclass(frozen=True)
class Array:
    """The float64 that an argument points to. No two arguments may overlap."""

    builder: Any
    pointer: Any

    def __getitem__(self, index: int) -> Scalar:
        return Scalar(self.builder, self.builder.load(self._at(index)))

    def __setitem__(self, index: int, scalar: Scalar) -> None:
        self.builder.store(scalar.value, self._at(index))

    def _at(self, index: int) -> Any:
        return self.builder.gep(self.pointer, [ir.IntType(64)(int(index))], inbounds=True)


class Library:
    """Functions that each take some arrays and then some numbers, and return a number."""

    def __init__(self) -> None:
        self._module = ir.Module()
        self._module.triple = binding.get_process_triple()

    def define(self, name: str, arrays: int, numbers: int) -> tuple[list[Array], list[Scalar]]:
        """Begins a function, and returns its arguments. `finish` ends it."""
        kind = ir.FunctionType(DOUBLE, [DOUBLE.as_pointer()] * arrays + [DOUBLE] * numbers)
        function = ir.Function(self._module, kind, name)
        builder = ir.IRBuilder(function.append_basic_block())
        for pointer in function.args[:arrays]:
            pointer.add_attribute("noalias")
        return (
            [Array(builder, pointer) for pointer in function.args[:arrays]],
            [Scalar(builder, value) for value in function.args[arrays:]],
        )

    def finish(self, result: Scalar) -> None:
        result.builder.ret(result.value)

    def compile(self, names: Sequence[str]) -> list[int]:
        """The functions' addresses, which are good for as long as this object lives."""
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        machine = binding.Target.from_default_triple().create_target_machine(jit=True)
        module = binding.parse_assembly(str(self._module), binding.create_context())
        self._engine = binding.create_mcjit_compiler(module, machine)
        self._engine.finalize_object()
        return [self._engine.get_function_address(name) for name in names]


def _call(_: Any, address: Any, arguments: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        parts = [builder.extract_value(given[1], index) for index in range(len(arguments))]
        parts = [
            context.make_array(kind)(context, builder, part).data
            if isinstance(kind, types.Array)
            else part
            for kind, part in zip(arguments, parts, strict=True)
        ]
        function = ir.FunctionType(DOUBLE, [part.type for part in parts])
        return builder.call(builder.inttoptr(given[0], function.as_pointer()), parts)

    return types.float64(address, arguments), emit


call: Callable[[int, tuple[Any, ...]], float] = cast(Any, intrinsic(_call))
"""In a kernel, calls the function at an address with a tuple of contiguous arrays and floats."""
