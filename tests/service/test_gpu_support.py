"""Which GPUs jobs get. NVML's answers and torch's build are those of other machines."""

import subprocess
import sys

import pynvml
import pytest

from bnode.client import ApiError
from bnode.service.database import jobs
from bnode.service.devices import Hardware, NoSuchDeviceError, worker_device
from bnode.service.scheduling.local import LocalExecutor
from bnode.service.scheduling.scheduler import Scheduler
from bnode.training.checks.gpu_support import TorchBuild
from tests.serving import SMALL_JOB, idle_server

CUDA_13 = TorchBuild(13, ((7, 5), (8, 0), (8, 6), (9, 0), (10, 0), (12, 0)))
CUDA_12 = TorchBuild(12, ((5, 0), (6, 0), (7, 0), (7, 5), (8, 0), (8, 6), (9, 0)))
CARDS = {"V100": (7, 0), "T4": (7, 5), "L40": (8, 9), "H100": (9, 0), "B200": (10, 0)}
DRIVERS = {"535.183": 12020, "580.65": 13000}


@pytest.fixture
def machine(monkeypatch):
    def machine(cards, driver="580.65", build=CUDA_13):
        answers = {
            "nvmlInit": lambda: None,
            "nvmlDeviceGetCount": lambda: len(cards),
            "nvmlDeviceGetHandleByIndex": cards.__getitem__,
            "nvmlDeviceGetHandleByUUID": str,
            "nvmlDeviceGetUUID": str,
            "nvmlDeviceGetName": str,
            "nvmlDeviceGetCudaComputeCapability": CARDS.__getitem__,
            "nvmlSystemGetDriverVersion": lambda: driver,
            "nvmlSystemGetCudaDriverVersion": lambda: DRIVERS[driver],
        }
        for name, answer in answers.items():
            monkeypatch.setattr(pynvml, name, answer)
        monkeypatch.setattr(TorchBuild, "installed", lambda: build)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        return Hardware.discover()

    return machine


@pytest.mark.parametrize(
    ("card", "driver", "build"),
    [
        ("H100", "580.65", CUDA_13),
        ("T4", "580.65", CUDA_13),
        ("L40", "580.65", CUDA_13),
        ("V100", "535.183", CUDA_12),
        ("H100", "580.65", CUDA_12),
        ("B200", "580.65", TorchBuild(12, ((9, 0),), ptx=((9, 0),))),
        ("V100", "580.65", TorchBuild(12)),
    ],
)
def test_a_gpu_that_torch_supports_is_chosen(machine, card, driver, build):
    hardware = machine([card], driver, build)
    assert (hardware.candidates("auto"), hardware.fault) == (["cuda:0"], None)


@pytest.mark.parametrize(
    ("card", "driver", "build", "words"),
    [
        ("V100", "580.65", CUDA_13, "V100 has compute capability 7.0.*7.5.*an older CUDA"),
        ("V100", "535.183", CUDA_13, "an older CUDA"),
        ("B200", "580.65", CUDA_12, "a newer CUDA"),
        ("H100", "535.183", CUDA_13, "driver 535.183 .* to 580 or later, or .* for CUDA 12"),
        ("H100", "580.65", TorchBuild(None), "without CUDA.*install a CUDA build"),
    ],
)
def test_any_other_leaves_auto_on_the_cpu_and_is_refused_by_name(
    machine, card, driver, build, words
):
    hardware = machine([card], driver, build)
    assert hardware.candidates("auto") == ["cpu"]
    for request in ("cuda", "cuda:0"):
        with pytest.raises(NoSuchDeviceError, match=words):
            hardware.candidates(request)


def test_a_usable_gpu_keeps_its_number_beside_an_old_one(machine):
    hardware = machine(["V100", "H100"])
    assert (hardware.candidates("auto"), hardware.fault) == (["cuda:1"], None)
    with pytest.raises(NoSuchDeviceError, match=r"V100.*choose from cuda:1, cpu"):
        hardware.candidates("cuda:0")


def test_a_gpu_of_which_nvml_says_too_little_is_chosen(machine, monkeypatch):
    def refuse(_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    machine(["H100"])
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCudaComputeCapability", refuse)
    assert Hardware.discover().candidates("auto") == ["cuda:0"]


def test_a_job_says_why_it_runs_on_the_cpu(machine, service, enqueue, monkeypatch):
    hardware, job_id = machine(["V100"]), enqueue("auto")
    monkeypatch.setattr(LocalExecutor, "start", lambda *_: None)
    executor = LocalExecutor(service.settings, hardware)
    Scheduler(service.settings, service.database, executor, hardware).tick()
    with service.database.reading() as session:
        job = jobs.find(session, job_id)
    assert job.device == "cpu"
    assert job.warnings[0].startswith("The job runs on the CPU, because the V100 has")


def test_a_job_that_insists_on_the_gpu_is_refused_at_submission(machine, tmp_path):
    machine(["H100"], "535.183")
    with idle_server(tmp_path) as server, pytest.raises(ApiError, match=r"run\.device.*580"):
        server.client.submit(SMALL_JOB | {"run": {"steps": 10, "device": "cuda"}})


def test_a_clusters_worker_checks_the_gpu_that_it_is_given(machine, monkeypatch):
    machine(["H100", "V100"])
    warnings = []
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert (worker_device("cuda:0", "auto", warnings.append), warnings) == ("cuda", [])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert worker_device("cuda:0", "auto", warnings.append) == "cpu"
    assert "because the V100" in warnings[0]
    with pytest.raises(NoSuchDeviceError, match="because the V100"):
        worker_device("cuda:0", "cuda", warnings.append)


def test_the_doctor_names_each_gpu_that_jobs_pass_over(machine):
    from bnode.training.checks.doctor import unsupported_gpus

    machine(["H100", "V100"])
    ((subject, status, detail),) = unsupported_gpus()
    assert (subject, status) == ("GPU 1", "fault")
    assert "V100 has compute capability 7.0" in detail


def test_the_build_is_read_as_torch_itself_reports_it():
    import torch

    flags = torch._C._cuda_getArchFlags().split() if torch.version.cuda else []
    build = TorchBuild.installed()
    assert build.cuda == (torch.version.cuda and int(torch.version.cuda.split(".")[0]))
    read = [f"sm_{major}{minor}" for major, minor in build.binaries]
    read += [f"compute_{major}{minor}" for major, minor in build.ptx]
    assert sorted(read) == sorted(flag.rstrip("af") for flag in flags)


def test_reading_the_build_does_not_import_torch():
    program = (
        "import sys; from bnode.training.checks.gpu_support import TorchBuild; "
        "TorchBuild.installed(); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-P", "-c", program], text=True) == "False\n"


@pytest.mark.gpu
def test_the_gpu_that_these_tests_run_on_is_chosen():
    hardware = Hardware.discover()
    assert "cuda:0" in hardware.candidates("auto")
    assert hardware.fault is None
