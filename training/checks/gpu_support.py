"""Which GPUs the installed torch can run on, found out without importing it."""

import re
import runpy
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import pynvml

Capability = tuple[int, int]
"""A GPU's compute capability, such as (9, 0)."""

# The first Linux driver that runs each major version of CUDA. Only the advice depends on it.
FIRST_DRIVERS = {12: 525, 13: 580}


@dataclass(frozen=True)
class TorchBuild:
    cuda: int | None
    """The major version of CUDA that it was built for. None for a build without CUDA."""
    binaries: tuple[Capability, ...] = ()
    """Its kernels' targets. A kernel runs on that minor version and later ones of the major."""
    ptx: tuple[Capability, ...] = ()
    """The targets of its intermediate code, which the driver compiles for any later GPU."""

    @classmethod
    def installed(cls) -> "TorchBuild":
        package = find_spec("torch")
        return cls.read(Path(package.origin).parent) if package and package.origin else cls(None)

    @classmethod
    def read(cls, package: Path) -> "TorchBuild":
        """From the files in which torch's build records its CUDA and its compiler's flags."""
        if not (cuda := runpy.run_path(str(package / "version.py"))["cuda"]):
            return cls(None)
        header = package / "include" / "ATen" / "cuda" / "CUDAConfig.h"
        flags = header.read_text("utf-8") if header.exists() else ""

        def targets(kind: str) -> tuple[Capability, ...]:
            return tuple(divmod(int(each), 10) for each in re.findall(rf"code={kind}_(\d+)", flags))

        return cls(int(cuda.partition(".")[0]), targets("sm"), targets("compute"))

    def runs_on(self, gpu: Capability) -> bool:
        """A build that does not list its targets is given the benefit of the doubt."""
        return (
            not (self.binaries or self.ptx)
            or any(target[0] == gpu[0] and target <= gpu for target in self.binaries)
            or any(target <= gpu for target in self.ptx)
        )


def unsupported_reason(uuid: str) -> str | None:
    """Why the installed torch cannot use this GPU, and the fix. NVML must be initialised.

    A GPU of which NVML will not say enough, such as a MIG slice, is taken to work.
    """
    build = TorchBuild.installed()
    if build.cuda is None:
        return (
            "torch is built without CUDA: to use the GPU, install a CUDA build of torch, as "
            "pytorch.org describes"
        )
    # The card comes first, since no newer driver would help one that torch has no code for.
    with suppress(pynvml.NVMLError):
        if reason := _card_reason(build, uuid):
            return reason
    with suppress(pynvml.NVMLError):
        return _driver_reason(build.cuda)
    return None


def _card_reason(build: TorchBuild, uuid: str) -> str | None:
    handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
    major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
    if build.runs_on((major, minor)):
        return None
    targets = sorted({*build.binaries, *build.ptx})
    age = "an older" if (major, minor) < targets[0] else "a newer"
    return (
        f"the {pynvml.nvmlDeviceGetName(handle)} has compute capability {major}.{minor}, and "
        f"torch's CUDA {build.cuda} build has code only for "
        f"{', '.join('{}.{}'.format(*target) for target in targets)}: to use the GPU, install a "
        f"build of torch for {age} CUDA, as pytorch.org describes"
    )


def _driver_reason(cuda: int) -> str | None:
    # CUDA runs under any driver of its own major version. NVML counts 12.2 as 12020.
    newest = pynvml.nvmlSystemGetCudaDriverVersion() // 1000
    if newest >= cuda:
        return None
    first = f" to {FIRST_DRIVERS[cuda]} or later" if cuda in FIRST_DRIVERS else ""
    return (
        f"NVIDIA's driver {pynvml.nvmlSystemGetDriverVersion()} runs CUDA {newest}, and torch is "
        f"built for CUDA {cuda}: to use the GPU, upgrade the driver{first}, or install a "
        f"build of torch for CUDA {newest}, as pytorch.org describes"
    )
