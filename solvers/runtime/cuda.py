"""Loads compiled CUDA kernels, and launches them on torch's streams."""

import ctypes
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor

from bnode.solvers.runtime.headers import SUM_WARPS, WARP, ceil_div
from bnode.solvers.runtime.nvrtc import (
    MIN_ARCHITECTURE,
    Program,
    kernel_image,
    nvrtc_problem,
)

Argument = Tensor | tuple[Tensor, ...] | ctypes.Structure | int | float | None

# The loads that a thread of the sum_rows kernel has in flight.
ROWS_AT_ONCE = 16

_compilers = ThreadPoolExecutor(8, "nvrtc")


def is_capturing(state: Tensor) -> bool:
    """Whether work on `state` goes into a CUDA graph, so that nothing can be read back."""
    return state.is_cuda and torch.cuda.is_current_stream_capturing()


class SideStream:
    """A second stream, for kernels of a backward pass whose results are read only after it.

    They fill the multiprocessors that the current stream leaves idle. Autograd does not know of
    this stream, so it suits only the gradient of a weight that is used once.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream: torch.cuda.Stream | None = None
        self._is_open = False
        self._in_use: list[object] = []

    @contextmanager
    def open(self) -> Iterator[None]:
        """Lets the stream take kernels within this block. Later work waits for them."""
        self._is_open = self._device.type == "cuda"
        try:
            yield
        finally:
            if self._stream and self._in_use:
                torch.cuda.current_stream(self._device).wait_stream(self._stream)
            self._is_open, self._in_use = False, []

    def stream_for(self, arguments: object) -> torch.cuda.Stream:
        """The stream for a kernel with those arguments, which starts after all earlier work."""
        current = torch.cuda.current_stream(self._device)
        if not self._is_open:
            return current
        self._stream = self._stream or torch.cuda.Stream(self._device)
        self._stream.wait_stream(current)
        self._in_use.append(arguments)  # Or the allocator would give their memory to another.
        return self._stream


class Kernels:
    """The kernels of one program on one device."""

    def __init__(self, program: Program, device: torch.device) -> None:
        self._device = device
        torch.cuda.init()
        _call("cuInit", 0)
        (self._context,) = _call("cuDevicePrimaryCtxRetain", *_call("cuDeviceGet", device.index))
        image = compile_ahead(program, device).result()
        with self._current():
            (self._module,) = _call("cuModuleLoadData", image)
        self._functions: dict[str, object] = {}

    def resident_blocks(self, name: str, threads: int, shared: int) -> int:
        """The most blocks of a kernel that the device runs at once."""
        with self._current():
            query = "cuOccupancyMaxActiveBlocksPerMultiprocessor"
            (each,) = _call(query, self._function(name, shared), threads, shared)
        return int(each * torch.cuda.get_device_properties(self._device).multi_processor_count)

    def launch(
        self,
        name: str,
        grid: tuple[int, int],
        threads: int,
        *arguments: Argument,
        shared: int = 0,
        side_stream: SideStream | None = None,
        together: bool = False,
    ) -> None:
        """Launches the kernel `name` on a `grid` of blocks, each of that many `threads`.

        Tensors and None are passed as pointers, a tuple as a struct of pointers, and numbers as
        32-bit `int` and `float`. `shared` is the bytes of dynamic shared memory, which must be the
        same at every launch of a kernel. Blocks that wait for each other have to run `together`.
        """
        values = [_c_value(argument) for argument in arguments]
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        if side_stream:
            stream = side_stream.stream_for(arguments)
        else:
            stream = torch.cuda.current_stream(self._device)
        with self._current():
            shape = (*grid, 1, threads, 1, 1, shared)
            function, given = self._function(name, shared), ctypes.addressof(pointers)
            if together:
                _call("cuLaunchCooperativeKernel", function, *shape, stream.cuda_stream, given)
            else:
                _call("cuLaunchKernel", function, *shape, stream.cuda_stream, given, 0)

    def sum_rows(
        self, table: Tensor, shapes: Sequence[Sequence[int]], side_stream: SideStream | None
    ) -> list[Tensor]:
        """The sum of the table's rows, taken in a fixed order and cut into those shapes."""
        flat = table.new_empty(table.shape[1])
        team_warps = min(SUM_WARPS, 1 << ((len(table) - 1) // ROWS_AT_ONCE).bit_length())
        grid = ceil_div(len(flat) * team_warps, SUM_WARPS * WARP), 1
        arguments = table, *table.shape, team_warps, flat
        self.launch("sum_rows", grid, SUM_WARPS * WARP, *arguments, side_stream=side_stream)
        parts = flat.split([math.prod(shape) for shape in shapes])
        return [part.view(*shape) for part, shape in zip(parts, shapes, strict=True)]

    def _function(self, name: str, shared: int) -> object:
        from cuda.bindings.driver import CUfunction_attribute  # Installed on Linux only.

        if name not in self._functions:
            (function,) = _call("cuModuleGetFunction", self._module, name.encode())
            if shared:
                limit = CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                _call("cuFuncSetAttribute", function, limit, shared)
            self._functions[name] = function
        return self._functions[name]

    @contextmanager
    def _current(self) -> Iterator[None]:
        # Autograd calls from threads of its own, which may have no context yet.
        _call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            _call("cuCtxPopCurrent")


@cache
def compile_ahead(program: Program, device: torch.device) -> Future[bytes]:
    """Has `program` compiled in the background, beside any others."""
    return _compilers.submit(kernel_image, program, architecture(device))


@cache
def load_kernels(program: Program, device: torch.device) -> Kernels:
    """The kernels of `program`, compiled and loaded once for each device."""
    return Kernels(program, device)


@cache
def device_unsupported_reason(device: torch.device) -> str | None:
    """Why no kernel can run on `device`, or None if they can."""
    if device.type != "cuda" or torch.version.hip:
        return "the fused kernels need an NVIDIA GPU"
    if architecture(device) < MIN_ARCHITECTURE:
        return f"the fused kernels need compute capability {MIN_ARCHITECTURE / 10}"
    return nvrtc_problem()


def architecture(device: torch.device) -> int:
    """The GPU's compute capability as one number, such as 90 for 9.0."""
    major, minor = torch.cuda.get_device_capability(device)
    return 10 * major + minor


@cache
def max_shared_bytes(device: torch.device) -> int:
    """The most shared memory that a block can ask for."""
    from cuda.bindings.driver import CUdevice_attribute  # Installed on Linux only.

    _call("cuInit", 0)
    limit = CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
    return int(*_call("cuDeviceGetAttribute", limit, *_call("cuDeviceGet", device.index)))


def _c_value(argument: Argument) -> Any:
    if isinstance(argument, ctypes.Structure):
        return argument
    if isinstance(argument, tuple):
        return (ctypes.c_void_p * len(argument))(*(part.data_ptr() for part in argument))
    if isinstance(argument, int):
        return ctypes.c_int(argument)
    if isinstance(argument, float):
        return ctypes.c_float(argument)
    return ctypes.c_void_p(None if argument is None else argument.data_ptr())


def _call(name: str, *arguments: object) -> list[Any]:
    status, *results = _driver_function(name)(*arguments)
    if status:
        raise RuntimeError(f"The CUDA driver's {name} failed with {status.name}.")
    return list(results)


@cache
def _driver_function(name: str) -> Any:
    from cuda.bindings import driver  # Installed on Linux only.

    return getattr(driver, name)
