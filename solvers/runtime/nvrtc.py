"""Compiles the kernels with NVRTC, which needs neither a GPU nor a CUDA toolkit."""

import hashlib
import os
import tempfile
import warnings
from functools import cache
from pathlib import Path
from typing import Any, Protocol

from bnode.spec.home import home_folder, make_private

MIN_ARCHITECTURE = 75


class Program(Protocol):
    """CUDA kernels with their constants. Equal programs share one compiled image."""

    def __hash__(self) -> int: ...

    def sources(self) -> dict[str, str]:
        """The text of each file by its name. The `.cu` files are compiled together."""
        ...


class CompileError(RuntimeError):
    """NVRTC refused the kernels."""


@cache
def nvrtc_problem() -> str | None:
    """Why NVRTC cannot be used here, if it cannot."""
    try:
        _call("nvrtcVersion")
    except (ImportError, OSError, RuntimeError) as error:
        return (
            f"NVRTC did not load ({str(error).splitlines()[0]}); install the cuda-bindings "
            "release that matches torch's CUDA version"
        )
    return None


def nvrtc_version() -> str:
    return ".".join(map(str, _call("nvrtcVersion")))


def kernel_image(program: Program, architecture: int) -> bytes:
    """`program` compiled for an `architecture` such as 90, from the disk cache if it is there."""
    files = program.sources()
    key = repr((files, architecture, nvrtc_version()))
    path = cache_folder() / hashlib.sha256(key.encode()).hexdigest()
    if path.is_file():
        return path.read_bytes()
    image = _compile(files, architecture)
    try:
        make_private(home_folder())
        path.parent.mkdir(exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as partial:
            partial.write(image)
            partial.flush()
            os.fsync(partial.fileno())
        Path(partial.name).replace(path)
    except OSError as error:
        message = f"Compiled kernels are not cached ({error}): set BNODE_HOME to a writable folder."
        warnings.warn(message, stacklevel=2)
    return image


def _compile(files: dict[str, str], architecture: int) -> bytes:
    (supported,) = _call("nvrtcGetSupportedArchs")
    if architecture in supported:
        target, kind = f"sm_{architecture}", "CUBIN"
    else:  # A GPU newer than this NVRTC: its driver finishes the job from PTX.
        target, kind = f"compute_{max(a for a in supported if a < architecture)}", "PTX"
    flags = [f"--gpu-architecture={target}".encode(), b"--std=c++17"]
    unit = "\n".join(f'#include "{name}"' for name in files if name.endswith(".cu"))
    names, texts = ([text.encode() for text in part] for part in (files, files.values()))
    (program,) = _call("nvrtcCreateProgram", unit.encode(), b"bnode.cu", len(names), texts, names)
    try:
        _call("nvrtcCompileProgram", program, len(flags), flags)
        return _output(program, kind)
    except CompileError as error:
        log = _output(program, "ProgramLog").decode(errors="replace")
        raise CompileError(f"{error}\n{log}") from None
    finally:
        _call("nvrtcDestroyProgram", program)


def _output(program: object, kind: str) -> bytes:
    (size,) = _call(f"nvrtcGet{kind}Size", program)
    buffer = bytearray(size)
    _call(f"nvrtcGet{kind}", program, buffer)
    return bytes(buffer)


def _call(name: str, *arguments: object) -> list[Any]:
    from cuda.bindings import nvrtc  # Installed on Linux only.

    status, *results = getattr(nvrtc, name)(*arguments)
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise CompileError(f"{name} failed with {status.name}")
    return list(results)


def cache_folder() -> Path:
    """Where compiled kernels are kept, for the GPU and for the CPU."""
    return home_folder() / "kernels"
