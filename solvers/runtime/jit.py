"""The decorators that compile functions for the CPU with Numba, and their cache on disk.

No kernel allocates, so all run without Numba's reference counts, over which threads would contend.
"""

import hashlib
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.registry import cpu_target
from numba.extending import register_jitable

from bnode.solvers.runtime.nvrtc import cache_folder
from bnode.spec.home import home_folder, make_private

Function = TypeVar("Function", bound=Callable[..., Any])

OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}
IMPORT = re.compile(r"^from (bnode[\w.]*) import", re.MULTILINE)


def kernel(function: Function) -> Function:
    """Compiles a function that Python calls. It releases the GIL, and is cached on disk."""
    return _cached(function, nogil=True)


def parallel_kernel(function: Function) -> Function:
    """Compiles a `kernel` with a `prange`. It keeps the GIL: two at once can end the process."""
    return _cached(function, parallel=True)


def _cached(function: Function, **options: Any) -> Function:
    # Numba looks only at a function's own file, and would go on using an old build of its callees.
    settings: Any = numba.config
    if not (chosen := settings.CACHE_DIR):
        with suppress(OSError):  # Numba finds another place if it cannot write there.
            make_private(home_folder())
    settings.CACHE_DIR = str(Path(chosen or cache_folder()) / _fingerprint(function.__module__))
    try:
        return cast(Function, numba.njit(cache=True, **options, **OPTIONS)(function))
    finally:
        settings.CACHE_DIR = chosen


def inner(function: Function) -> Function:
    """Compiles a function that kernels call."""
    return register_jitable(**OPTIONS)(function)


def inlined(function: Function) -> Function:
    """Compiles an `inner` function as a part of its one caller.

    LLVM optimises all that a function calls once more, so this saves time where that is a lot.
    """
    return register_jitable(inline="always", **OPTIONS)(function)


def vectorised(function: Function) -> Function:
    """Compiles an `inner` function whose sums may be reordered. NaN and ∞ keep their meaning."""
    return register_jitable(fastmath={"reassoc", "contract"}, **OPTIONS)(function)


def prepare_compiler() -> None:
    """Does now what Numba would otherwise do at the first call of any kernel, even a cached one."""
    cpu_target.target_context.refresh()


@cache
def _fingerprint(module: str) -> str:
    """A hash of the module's source, and of every module of this package that it imports."""
    sources, pending = dict[str, str](), [module]
    while pending:
        if (name := pending.pop()) not in sources and name in sys.modules:
            sources[name] = Path(str(sys.modules[name].__file__)).read_text("utf-8")
            pending += IMPORT.findall(sources[name])
    return hashlib.sha256("".join(sources.values()).encode()).hexdigest()[:16]
