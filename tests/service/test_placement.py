"""The scheduling policy, on devices and jobs that are only described."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bnode.service.database.tables import Job
from bnode.service.devices import Device, Hardware
from bnode.service.scheduling.admission import admit
from bnode.service.scheduling.placement import AGING_SECONDS, CONTEXT_BYTES, DeviceSlots, place
from bnode.spec.network.resolve import examine
from bnode.spec.section import SpecError
from tests.spec.documents import BUILT_IN, REFERENCE

GIB = 1 << 30
GPUS = Hardware({"cuda:0": "a", "cuda:1": "b"})


def job(name, gib=1, device="cuda:0", **columns):
    """It claims `gib` in all, CUDA's own included."""
    size = gib * GIB - CONTEXT_BYTES
    usual = {"priority": 0, "queued_at": 0, "shares_gpu": True, "held_bytes": 0}
    sizes = {"estimate_bytes": size, "share_bytes": size}
    return Job(id=name, device_request=device, **usual | sizes | columns)


def gpu(*running, used=0, name="cuda:0", slots=4):
    device = Device(id=name, name="", memory_total_bytes=16 * GIB, memory_used_bytes=used * GIB)
    return DeviceSlots(device, slots, list(running))


def outcome(queued, *rooms):
    decisions = place(queued, rooms, GPUS.candidates)
    return {each.job.id: each.device or each.waiting_for for each in decisions}


def test_priority_comes_first_then_age_and_waiting_makes_up_for_priority():
    now = 10 * AGING_SECONDS
    queued = [
        job("second", queued_at=now + 1, priority=2),
        job("last", queued_at=now),
        job("third", queued_at=now + 2, priority=2),
        job("first", queued_at=0, priority=-5),
    ]
    assert list(outcome(queued, gpu())) == ["first", "second", "third", "last"]


def test_jobs_spread_over_the_gpus_before_they_share_one():
    queued = [job(name, device="auto") for name in "abc"]
    placed = outcome(queued, gpu(), gpu(name="cuda:1"))
    assert list(placed.values()) == ["cuda:0", "cuda:1", "cuda:0"]


def test_a_running_jobs_memory_is_counted_once_and_beside_other_programs():
    running = job("running", gib=6, held_bytes=3 * GIB)
    assert outcome([job("a", gib=5)], gpu(running, used=4 + 5)) == {"a": "cuda:0"}
    assert "that other jobs hold" in outcome([job("a", gib=6)], gpu(running, used=4 + 5))["a"]


def test_small_jobs_cannot_starve_a_large_one():
    waits = outcome([job("large", gib=12), job("small", queued_at=1)], gpu(job("running", gib=8)))
    assert waits["small"] == "job large, which is ahead of it for cuda:0"


def test_a_job_that_waits_for_other_programs_holds_nobody_up():
    waits = outcome([job("large", gib=12), job("small", queued_at=1)], gpu(used=8))
    assert waits == {"large": "12.9 GB of cuda:0 that other programs hold", "small": "cuda:0"}


def test_a_job_waits_for_a_gpu_that_is_large_enough_rather_than_take_one_that_is_not():
    small = gpu(name="cuda:1")
    small.device.memory_total_bytes = 4 * GIB
    waits = outcome([job("large", gib=12, device="auto")], gpu(job("running", gib=8)), small)
    assert waits == {"large": "12.9 GB of cuda:0 that other jobs hold"}


def test_a_clusters_jobs_each_get_a_card_of_their_own():
    two_cards = DeviceSlots(
        gpu().device, 2, [job("running", gib=12, shares_gpu=False)], whole_gpus=True
    )
    placed, waiting = place([job("a", gib=12), job("b")], [two_cards], GPUS.candidates)
    assert (placed.device, placed.whole_gpu) == ("cuda:0", True)
    assert waiting.waiting_for == "a slot on cuda:0"


def test_a_job_that_outgrew_its_share_gets_the_gpu_alone():
    whole, small = job("whole", shares_gpu=False), job("small")
    assert "needs it whole" in outcome([whole], gpu(small))["whole"]
    assert "needs it whole" in outcome([small], gpu(whole))["small"]
    assert outcome([whole], gpu()) == {"whole": "cuda:0"}


@given(st.lists(st.integers(2, 16), max_size=8), st.integers(0, 15), st.integers(1, 4))
def test_jobs_that_share_a_gpu_never_claim_more_than_is_free(sizes, used, slots):
    room = gpu(used=used, slots=slots)
    outcome([job(str(n), gib) for n, gib in enumerate(sizes)], room)
    claimed = sum(each.share_bytes + CONTEXT_BYTES for each in room.jobs)
    assert len(room.jobs) <= slots
    assert len(room.jobs) < 2 or claimed <= (16 - used) * GIB


def test_a_job_that_could_never_fit_is_refused_unless_its_own_limit_does(monkeypatch):
    monkeypatch.setattr(Hardware, "describe", lambda _: [gpu().device])

    def admitted(**run):
        document = REFERENCE | {"data": {"dataset": "mnist", "batch_size": 50_000}}
        return admit(examine(document | {"run": {"steps": 9} | run}, BUILT_IN.describe), GPUS)

    with pytest.raises(SpecError, match=r"data\.batch_size.*the GPU has 17\.2 GB"):
        admitted()
    with pytest.raises(SpecError, match=r"run\.memory_limit_bytes: Lower"):
        admitted(memory_limit_bytes=17 * GIB)
    assert "will probably need" in admitted(memory_limit_bytes=15 * GIB).warnings[-1]
