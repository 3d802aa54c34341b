"""A run of floats that a Numba kernel holds in vector registers.

Numba has no arrays in registers, and without them a product of matrices runs at a fifth of its
speed. LLVM turns these few operations into whatever instructions the machine has. An index counts
through a contiguous array as if it were flat, and is not checked.
"""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import binding, ir
from numba import extending, types
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from bnode.solvers.runtime.jit import inner

Floats = NDArray[np.float32]
Integers = NDArray[np.int64]
Sums = tuple[Any, Any, Any, Any]

# Four sums and a weight have to fit in the registers.
LANES = 32 if binding.get_host_cpu_features().get("avx512f") else 16
VECTOR = ir.VectorType(ir.FloatType(), LANES)


class LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


LANES_TYPE = LanesType()
extending.register_model(LanesType)(partial(extending.models.PrimitiveModel, be_type=VECTOR))
# A kernel calls an intrinsic without its first argument, which type checkers cannot follow.
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic


def _address(context: Any, builder: Any, signature: Any, array: Any, index: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, array).data
    return builder.gep(data, [index])


def _spread(builder: Any, number: Any) -> Any:
    first = builder.insert_element(VECTOR(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)([0] * LANES))


@intrinsic
def one(_: Any, array: Any, index: Any) -> tuple[Any, Callable[..., Any]]:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, *arguments))

    return types.float32(array, types.intp), build


@intrinsic
def load(_: Any, array: Any, index: Any) -> tuple[Any, Callable[..., Any]]:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = _address(context, builder, signature, *arguments)
        return builder.load(builder.bitcast(place, VECTOR.as_pointer()), align=4)

    return LANES_TYPE(array, types.intp), build


@intrinsic
def store(_: Any, array: Any, index: Any, lanes: Any) -> tuple[Any, Callable[..., Any]]:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        place = _address(context, builder, signature, *arguments[:2])
        builder.store(arguments[2], builder.bitcast(place, VECTOR.as_pointer()), align=4)

    return types.void(array, types.intp, lanes), build


@intrinsic
def full(_: Any, number: Any) -> tuple[Any, Callable[..., Any]]:
    return LANES_TYPE(types.float32), lambda _, builder, __, given: _spread(builder, *given)


@intrinsic
def add_scaled(_: Any, total: Any, number: Any, lanes: Any) -> tuple[Any, Callable[..., Any]]:
    """total + number × lanes."""

    def build(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        product = builder.fmul(_spread(builder, arguments[1]), arguments[2], flags=["contract"])
        return builder.fadd(arguments[0], product, flags=["contract"])

    return LANES_TYPE(total, types.float32, lanes), build


@intrinsic
def add_product(_: Any, total: Any, left: Any, right: Any) -> tuple[Any, Callable[..., Any]]:
    """total + left × right, lane by lane."""

    def build(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        product = builder.fmul(*arguments[1:], flags=["contract"])
        return builder.fadd(arguments[0], product, flags=["contract"])

    return LANES_TYPE(total, left, right), build


@intrinsic
def if_above(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> tuple[Any, Any]:
    """Lane by lane. A NaN on the left counts as above everything, so that it is never lost."""

    def build(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        above = builder.fcmp_ordered(">", *arguments[:2])
        unknown = builder.fcmp_unordered("uno", arguments[0], arguments[0])
        return builder.select(builder.or_(above, unknown), *arguments[2:])

    return LANES_TYPE(left, right, then, otherwise), build


@inner
def leak(gate: Any, lanes: Any, slope: float) -> Any:
    """`lanes` where `gate` is positive, and `slope` times as much elsewhere."""
    return if_above(gate, full(0), lanes, add_scaled(full(0), slope, lanes))


@inner
def add_products(
    sums: Sums, values: Floats, starts: Sums, count: int, weights: Floats, weights_at: int
) -> Sums:
    """Adds to each of four sums the `count` values from its start, times as many rows of lanes."""
    first, second, third, fourth = sums
    for k in range(count):
        row = load(weights, weights_at + k * LANES)
        first = add_scaled(first, one(values, starts[0] + k), row)
        second = add_scaled(second, one(values, starts[1] + k), row)
        third = add_scaled(third, one(values, starts[2] + k), row)
        fourth = add_scaled(fourth, one(values, starts[3] + k), row)
    return first, second, third, fourth


# Numba keeps a count for each calling thread, and is slow to set it.
_told_numba = threading.local()


def whole_lanes(width: int) -> int:
    """`width` rounded up to a multiple of LANES."""
    return -(-width // LANES) * LANES


def widen(values: Tensor) -> Tensor:
    """`values` padded with zeros along the last axis, to a multiple of LANES."""
    return functional.pad(values.detach(), [0, whole_lanes(values.shape[-1]) - values.shape[-1]])


def in_lanes(matrix: Tensor) -> Tensor:
    """`matrix` in the order that `add_products` reads: [group of columns, row, lane], flat."""
    return widen(matrix).reshape(len(matrix), -1, LANES).transpose(0, 1).flatten()


def run(kernel: Callable[..., None], *arguments: object) -> None:
    """Calls a kernel on as many threads as torch uses, with tensors passed as arrays."""
    if (threads := torch.get_num_threads()) != getattr(_told_numba, "threads", None):
        numba.set_num_threads(min(threads, vars(numba.config)["NUMBA_NUM_THREADS"]))
        if torch.get_num_threads() != threads:  # Numba has reset OpenMP's shared setting.
            torch.set_num_threads(threads)
        _told_numba.threads = threads
    kernel(*(each.detach().numpy() if isinstance(each, Tensor) else each for each in arguments))
