import pytest

from bnode.spec.document import merge
from tests.serving import SMALL_JOB, LiveServer, results_of, until

pytestmark = pytest.mark.gpu

STEADY = SMALL_JOB | {"run": {"steps": 10**7, "burn_in": 0, "thin": 100, "device": "cuda:0"}}
WIDE = [
    {"type": "conv", "channels": 2048, "kernel": 1},
    {"type": "global_mean_pool"},
    {"type": "dense", "units": 10},
]
GREEDY = SMALL_JOB | {
    "data": {"dataset": "digits", "batch_size": 128},
    "model": {"layers": WIDE},
    "run": {"steps": 10, "device": "cuda:0", "memory_limit_bytes": 500_000_000},
}


def test_a_job_past_its_limit_fails_plainly_and_its_neighbours_draws_are_unharmed(tmp_path):
    with LiveServer(tmp_path / "home", BNODE_GPU_SLOTS="3") as server:
        client = server.client
        steady = client.submit(STEADY)["id"]
        until(lambda: client.job(steady)["step"])
        greedy = server.run(GREEDY)
        assert client.job(steady)["state"] == "running"
        assert (greedy["state"], greedy["attempt"], greedy["device"]) == ("failed", 1, "cuda:0")
        assert "ran out of GPU memory" in greedy["error"]
        assert "Its limit is 500.0 MB" in greedy["error"]

        client.cancel(steady)
        stopped = client.wait(steady, timeout=60)
        assert (stopped["state"], stopped["attempt"]) == ("cancelled", 1)
        alone = server.run(merge(STEADY, {"run": {"steps": stopped["step"]}}))["id"]
        assert results_of(server, steady, tmp_path) == results_of(server, alone, tmp_path)
