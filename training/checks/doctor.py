"""Examines the installation, and prints one finding a line as JSON, for `bnode doctor`."""

import json
import platform
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import pynvml
import torch

from bnode.solvers.engines.fused.vector.plan import plan_field
from bnode.solvers.runtime.cuda import architecture
from bnode.solvers.runtime.nvrtc import (
    MIN_ARCHITECTURE,
    kernel_image,
    nvrtc_problem,
    nvrtc_version,
)
from bnode.spec.document import Document
from bnode.spec.network.layers.registry import layer_types
from bnode.training.checks import dynamics
from bnode.training.checks.environment import driver_version
from bnode.training.checks.gpu_support import TorchBuild, unsupported_reason
from bnode.training.checks.layers import (
    FUSED_LAYERS,
    ROUNDED_LAYERS,
    ROUNDED_TOLERANCE,
    TOLERANCE,
    disagreement,
    examples_of,
    fused_disagreement,
)

REINSTALL = "install a build of torch that suits the driver, as pytorch.org describes"


class Finding(NamedTuple):
    subject: str
    status: Literal["ok", "note", "fault"]
    detail: str


def examine() -> Iterator[Finding]:
    yield Finding("torch", "ok", f"{torch.__version__} on Python {platform.python_version()}")
    driver = _driver()
    yield driver
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    yield _cuda(has_driver=driver.status == "ok", gpus=gpus)
    if driver.status == "ok":
        yield from unsupported_gpus()
    build = TorchBuild.installed()
    usable = [n for n in range(gpus) if build.runs_on(torch.cuda.get_device_capability(n))]
    yield _cudnn(needed=bool(usable))
    yield _nvrtc(needed=bool(usable))
    yield from _layers(torch.device("cpu"))
    yield _dynamics()
    for index in usable:
        device = torch.device("cuda", index)
        yield _gpu(device)
        yield from _layers(device)


def unsupported_gpus() -> Iterator[Finding]:
    """One finding for each GPU, as nvidia-smi numbers them, that the installed torch cannot use."""
    for index in range(pynvml.nvmlDeviceGetCount()):
        try:
            uuid = pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetHandleByIndex(index))
        except pynvml.NVMLError as error:
            yield Finding(f"GPU {index}", "fault", f"{error}: check nvidia-smi.")
            continue
        if reason := unsupported_reason(uuid):
            yield Finding(f"GPU {index}", "fault", f"Jobs do not run on it, because {reason}.")


def _driver() -> Finding:
    try:
        return Finding("driver", "ok", f"NVIDIA {driver_version()}")
    except pynvml.NVMLError_LibraryNotFound:
        detail = "None from NVIDIA, so jobs run on the CPU. In a container, pass --gpus all."
        return Finding("driver", "note", detail)
    except pynvml.NVMLError as error:
        return Finding("driver", "fault", f"{error}: restart the machine, or reinstall the driver.")


def _cuda(has_driver: bool, gpus: int) -> Finding:
    built = f"torch is built for CUDA {torch.version.cuda}"
    if torch.version.cuda is None:
        built = "torch is built without CUDA"
    if gpus:
        return Finding("CUDA", "ok", f"{built}, and sees {gpus} GPU{'s' * (gpus > 1)}")
    if not has_driver:
        return Finding("CUDA", "note", f"{built}, and sees no GPU.")
    return Finding(
        "CUDA", "fault", f"{built}, and sees no GPU: unset CUDA_VISIBLE_DEVICES, or {REINSTALL}."
    )


def _cudnn(needed: bool) -> Finding:
    try:
        if version := torch.backends.cudnn.version():
            return Finding("cuDNN", "ok", str(version))
        problem = f"Not in this build of torch. For a GPU, {REINSTALL}."
    except RuntimeError as error:
        problem = f"{error} Remove any other cuDNN from LD_LIBRARY_PATH."
    return Finding("cuDNN", "fault" if needed else "note", problem)


def _nvrtc(needed: bool) -> Finding:
    if (problem := nvrtc_problem()) is None:
        try:
            kernel_image(plan_field((2, 2), ("tanh",), False), MIN_ARCHITECTURE)
        except RuntimeError as error:
            problem = f"{error}: reinstall torch's NVRTC package"
        else:
            return Finding("NVRTC", "ok", f"{nvrtc_version()}, and compiles the kernels")
    return Finding("NVRTC", "fault" if needed else "note", f"{problem}. The fused engine needs it.")


def _gpu(device: torch.device) -> Finding:
    capability = architecture(device)
    detail = f"{torch.cuda.get_device_name(device)}, compute capability {capability / 10}"
    if capability < MIN_ARCHITECTURE:
        return Finding(str(device), "note", f"{detail}: too old for the fused engine.")
    return Finding(str(device), "ok", detail)


def _layers(device: torch.device) -> Iterator[Finding]:
    errors: dict[str, float] = {}
    for name in layer_types():
        try:
            found = [disagreement(layer, shape, device) for layer, shape in examples_of(name)]
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
        else:
            if all(error < TOLERANCE for error in found):
                errors |= {name: max(found)} if found else {}
                continue
            problem = f"Its results are off by {', '.join(f'{error:.2g}' for error in found)}."
        fix = f"If it is a built-in layer, {REINSTALL}; else repair its package."
        yield Finding(f"{name} on {device}", "fault", f"{problem} {fix}")
    if errors:
        detail = f"{len(errors)} types match the CPU in float64, to {max(errors.values()):.0e}"
        yield Finding(f"layers on {device}", "ok", f"{detail}, forward and backward")
    yield _network(f"fused layers on {device}", device, FUSED_LAYERS, TOLERANCE)
    if device.type == "cuda":
        yield _network(f"sampling precision on {device}", device, ROUNDED_LAYERS, ROUNDED_TOLERANCE)


def _network(
    subject: str, device: torch.device, layers: Sequence[Document], limit: float
) -> Finding:
    fix = "reinstall numba" if device.type == "cpu" else REINSTALL
    try:
        error = fused_disagreement(device, layers)
    except Exception as failure:
        return Finding(subject, "fault", f"{type(failure).__name__}: {failure} To fix it, {fix}.")
    if error < limit:
        return Finding(subject, "ok", f"match the plain layers in float64, to {error:.0e}")
    return Finding(subject, "fault", f"Their results are off by {error:.2g}. To fix it, {fix}.")


def _dynamics() -> Finding:
    subject, fix = "dynamics kernels", "To fix it, reinstall numba and llvmlite."
    try:
        errors = {case: dynamics.disagreement(case) for case in dynamics.CASES}
    except Exception as failure:
        return Finding(subject, "fault", f"{type(failure).__name__}: {failure} {fix}")
    for case, error in errors.items():
        if not error < dynamics.TOLERANCE:
            return Finding(subject, "fault", f"The gradient of {case} is off by {error:.2g}. {fix}")
    return Finding(
        subject, "ok", f"{', '.join(errors)} match PyTorch, to {max(errors.values()):.0e}"
    )


if __name__ == "__main__":
    for finding in examine():
        print(json.dumps(finding._asdict()), flush=True)
