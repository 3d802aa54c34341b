import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.recorded_job import RecordedJob
from tests.serving import idle_server


def scrape(server):
    families = text_string_to_metric_families(server.http.get("/metrics").raise_for_status().text)
    samples = (sample for family in families for sample in family.samples)
    return {(sample.name, *sample.labels.values()): sample.value for sample in samples}


def test_jobs_are_summed_by_state_and_device_and_add_no_series(tmp_path):
    with idle_server(tmp_path) as server:
        assert scrape(server)["bnode_steps_per_second", "cpu"] == 0
        RecordedJob(server).take_steps(300, step_seconds=[9] * 100 + [0.02] * 200)
        before = scrape(server)
        RecordedJob(server).take_steps(10)
        RecordedJob(server, "scoring", steps=200).take_steps(200)
        RecordedJob(server, "queued")
        after = scrape(server)
    assert after.keys() == before.keys()
    assert (after["bnode_jobs", "running"], after["bnode_jobs", "queued"]) == (3, 1)
    assert after["bnode_running_jobs", "cuda:0"] == 3
    assert after["bnode_steps_per_second", "cuda:0"] == pytest.approx(50 + 100)
    assert after["bnode_jobs_gpu_memory_bytes", "cuda:0"] == 3 * 3e8
    assert after["bnode_jobs_host_memory_bytes", "cuda:0"] == 3 * 2e9
    assert before["bnode_queue_wait_seconds",] == 0 < after["bnode_queue_wait_seconds",]
    assert (
        0
        < after["bnode_device_memory_used_bytes", "cpu"]
        < after["bnode_device_memory_total_bytes", "cpu"]
    )
