"""The device that a job runs on, and the software around it."""

import platform
from importlib import metadata

import torch

from bnode.training.failures import JobError


def open_device(name: str) -> torch.device:
    """Makes `name` the current device. A GPU that torch cannot use is an error, never a CPU run."""
    device = torch.device(name)
    if device.type != "cuda":
        return device
    if (device.index or 0) >= torch.cuda.device_count() or not torch.cuda.is_available():
        cause = f"torch {torch.__version__} is built without CUDA: install a CUDA build"
        if torch.version.cuda:
            cause = (
                f"torch finds no GPU with a driver for CUDA {torch.version.cuda}: check nvidia-smi"
            )
        raise JobError(f"The job needs a GPU, but {cause}, or set run.device to cpu.")
    torch.cuda.set_device(device.index or 0)
    return torch.device("cuda", device.index or 0)


def describe_environment(device: torch.device) -> dict[str, object]:
    environment: dict[str, object] = {
        "bnode": metadata.version("bnode"),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "platform": platform.platform(),
        "cpu_threads": torch.get_num_threads(),
    }
    if device.type == "cuda":
        environment["gpu"] = torch.cuda.get_device_name(device)
        environment["cuda"] = torch.version.cuda
        environment["cudnn"] = torch.backends.cudnn.version()
    return environment
