import gc
import mmap

import numpy as np
import pytest
import torch

from bnode.tasks.network.task import NetworkTask
from bnode.training.monitoring.leaks import LeakWatch
from bnode.training.monitoring.memory import OutOfMemoryError, explaining_memory, limited_memory
from tests.devices import ON_EACH_DEVICE
from tests.training.jobs import LINEAR_MODEL, Job, small_spec

STEPS = np.arange(2000)


def warnings_about(readings, expected_bytes=0):
    warnings = []
    watch = LeakWatch("x_bytes", lambda: 10**9, warnings.append, expected_bytes)
    for piece in np.array_split(readings.astype(float), 77):
        watch.note({"x_bytes": piece[None]})
    return warnings


def test_steady_growth_is_warned_of_once_with_its_slope_and_the_steps_left():
    (warning,) = warnings_about(50_000 * STEPS + 10**7 * (STEPS % 50 == 7))
    assert "x_bytes has grown by 50.0 kB a step" in warning
    assert "about 20,000 more" in warning


@pytest.mark.parametrize(
    "readings",
    [10**8 * (STEPS > 300), 10**6 * np.minimum(STEPS, 200), 10**6 * (STEPS % 100), 40 * STEPS],
    ids=["jump", "filling", "sawtooth", "trickle"],
)
def test_other_growth_is_no_leak(readings):
    assert warnings_about(readings) == []


def test_growth_is_a_leak_only_past_what_is_expected():
    readings = 10**9 + 50_000 * STEPS
    assert warnings_about(readings, expected_bytes=10**8) == []
    assert warnings_about(readings, expected_bytes=9 * 10**7)


@ON_EACH_DEVICE
def test_a_job_that_hoards_tensors_is_warned(tmp_path, monkeypatch, device):
    steps = {"cpu": 700, "cuda": 2800}[device]
    job, hoard = (
        Job(small_spec(model=LINEAR_MODEL, run={"steps": steps, "thin": 700}), tmp_path),
        [],
    )

    def keep(first_step, metrics):
        Job.steps_taken(job, first_step, metrics)
        # New pages, as the allocator would first hand out what earlier tests left resident.
        pages = mmap.mmap(-1, 1_000_000 * metrics["loss"].size)
        hoard.append(torch.frombuffer(pages, dtype=torch.uint8).fill_(1).to(device))

    gc.collect()  # Or those tests' garbage could be freed halfway, and hide the growth.
    job.device, job.steps_taken = device, keep
    assert any("Memory seems to leak" in warning for warning in job.run().warnings)


@ON_EACH_DEVICE
def test_an_allocation_past_the_limit_fails_with_the_phase_the_bytes_and_the_fix(device):
    place, words = torch.device(device, 0), r"while testing.* wanted 2\.0 GB .* 1\.0 GB.* raise run"
    try:
        with (
            pytest.raises(OutOfMemoryError, match=words),
            explaining_memory(lambda: "testing", 10**9, NetworkTask.memory_advice),
            limited_memory(place, 10**9),
        ):
            torch.empty(2 * 10**9, dtype=torch.uint8, device=place)
    finally:
        if device == "cuda":
            torch.cuda.set_per_process_memory_fraction(1.0)
    assert len(torch.empty(2 * 10**9, dtype=torch.uint8, device=place)) == 2 * 10**9


def test_another_error_passes_through():
    with pytest.raises(RuntimeError, match=r"^other$"), explaining_memory(str, None, ""):
        raise RuntimeError("other")
