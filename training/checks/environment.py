"""The device that a job runs on, and the software around it."""

import contextlib
import platform
from importlib import metadata

import pynvml
import torch

from bnode.models.network.network import Network
from bnode.solvers.runtime.nvrtc import nvrtc_problem, nvrtc_version
from bnode.training.failures import JobError


def open_device(name: str) -> torch.device:
    """Makes `name` the current device. A GPU that torch cannot use is an error, never a CPU run."""
    gpus = torch.cuda.device_count() if name != "cpu" and torch.cuda.is_available() else 0
    if name == "cpu" or (name == "auto" and not gpus):
        return torch.device("cpu")
    # Not parsed by torch, whose device index wraps around at 256.
    index = int(name.partition(":")[2] or 0)
    if index >= gpus:
        cause = _missing_gpu(index, gpus)
        raise JobError(f"The job needs a GPU, but {cause}, or set run.device to cpu.")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


def _missing_gpu(index: int, gpus: int) -> str:
    if gpus:
        return f"there is no cuda:{index}; the last is cuda:{gpus - 1}. Choose another"
    if torch.version.cuda:
        return f"torch finds no GPU with a driver for CUDA {torch.version.cuda}: check nvidia-smi"
    return f"torch {torch.__version__} is built without CUDA: install a CUDA build"


def choose_engines(network: Network) -> dict[str, tuple[str, str]]:
    """The engine of each ODE block on the network's device, and the reason for it."""
    engines = {}
    for place, block in network.ode_blocks().items():
        try:
            engines[place] = block.engine()
        except ValueError as error:
            raise JobError(f"{place}.solver.engine: {error}") from None
    return engines


def driver_version() -> str:
    """Raises an NVMLError if NVIDIA's driver is absent or broken."""
    pynvml.nvmlInit()
    return str(pynvml.nvmlSystemGetDriverVersion())


def describe_environment(device: torch.device) -> dict[str, object]:
    environment: dict[str, object] = {
        "bnode": metadata.version("bnode"),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "torchdiffeq": metadata.version("torchdiffeq"),
        "numpy": metadata.version("numpy"),
        "device": device.type,
        "platform": platform.platform(),
        "cpu_threads": torch.get_num_threads(),
    }
    if device.type == "cuda":
        environment["gpu"] = torch.cuda.get_device_name(device)
        environment["cuda"] = torch.version.cuda
        environment["cudnn"] = torch.backends.cudnn.version()
        environment["nvrtc"] = None if nvrtc_problem() else nvrtc_version()
        with contextlib.suppress(pynvml.NVMLError):
            environment["driver"] = driver_version()
    return environment
