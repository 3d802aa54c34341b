"""From submission to a prediction, through a real server."""

import numpy as np
import psutil
import pytest
from safetensors.numpy import load_file

from bnode import posterior
from bnode.data.catalog import Catalog
from bnode.data.splits import load_splits
from bnode.spec.dataset import Data
from tests.serving import SMALL_JOB, LiveServer


def check_scores_reproduce(server, job, path):
    report = server.client.report(job["id"])
    loaded = posterior.load(server.client.download(job["id"], path))
    held_out = load_splits(Data(**job["spec"]["data"]), Catalog(server.home, server.home)).held_out
    assert report["scores"].keys() == {"validation", "test"}
    for split, (inputs, labels) in held_out.items():
        prediction, scores = loaded.predict(inputs), report["scores"][split]
        nll = -np.log(prediction.probabilities[np.arange(len(labels)), labels]).mean()
        assert (prediction.labels == labels).mean() == scores["accuracy"] > 0.8
        assert nll == pytest.approx(scores["nll"], rel=1e-3)


def test_downloaded_draws_reproduce_the_reported_scores(server, finished_job, tmp_path):
    check_scores_reproduce(server, finished_job, tmp_path / "draws.safetensors")


def test_a_finished_job_says_where_and_how_it_ran(server, finished_job):
    job = finished_job
    assert (job["step"], job["total_steps"], job["draws"]) == (200, 200, 10)
    assert (job["device"], job["engine"], job["error"]) == ("cpu", "torch", None)
    assert "GPU" in job["engine_reason"]
    assert job["worker"]["pid"] != server.process.pid
    assert job["submitted_at"] < job["started_at"] < job["finished_at"]
    assert job["spec"]["model"]["layers"][4]["solver"]["method"] == "tsit5"
    assert "torch" in server.client.report(job["id"])["environment"]
    assert "Sampling 200 steps" in server.client.logs(job["id"])


def test_the_stored_spec_runs_again_to_the_same_draws(server, finished_job, tmp_path):
    again = server.run(finished_job["spec"])
    first, second = (
        load_file(server.client.download(job["id"], tmp_path / job["id"]))
        for job in (finished_job, again)
    )
    assert first.keys() == second.keys()
    assert all(np.array_equal(first[name], second[name]) for name in first)


def test_a_tempered_run_says_so_wherever_its_results_appear(server, tmp_path):
    job = server.run(SMALL_JOB | {"sampler": SMALL_JOB["sampler"] | {"temperature": 0.1}})
    (warning,) = job["warnings"]
    assert "temperature is 0.1" in warning
    assert server.client.report(job["id"])["warnings"] == [warning]
    assert server.http.get(f"/v1/jobs/{job['id']}/samples").json()["warnings"] == [warning]
    assert warning in server.command("watch", job["id"]).stdout
    with pytest.warns(UserWarning, match="temperature"):
        posterior.load(server.client.download(job["id"], tmp_path / "cold.safetensors"))


def test_the_server_never_loads_torch(server, finished_job, tmp_path):
    server.client.download(finished_job["id"], tmp_path / "draws.safetensors")
    server.http.get("/v1/devices").raise_for_status()
    mapped = [region.path for region in psutil.Process(server.process.pid).memory_maps()]
    assert any("numpy" in path for path in mapped)
    assert not any("libtorch" in path for path in mapped)


@pytest.mark.gpu
def test_a_gpu_job_is_fused_and_its_draws_reproduce_its_scores_on_the_cpu(tmp_path):
    with LiveServer(tmp_path / "home") as server:
        gpu = server.http.get("/v1/devices").json()["items"][0]
        assert gpu["id"] == "cuda:0"
        assert gpu["memory_total_bytes"] > gpu["memory_used_bytes"]
        job = server.run(SMALL_JOB | {"run": SMALL_JOB["run"] | {"device": "auto"}})
        assert (job["state"], job["device"], job["engine"]) == ("succeeded", "cuda:0", "fused")
        peaks = server.client.metrics(job["id"])["values"]["gpu_peak_bytes"]
        assert len(peaks) == 200
        assert min(peaks) > 0
        check_scores_reproduce(server, job, tmp_path / "draws.safetensors")
