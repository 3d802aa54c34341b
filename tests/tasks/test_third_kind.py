"""A kind of job that bnode has never heard of, on a real server."""

import os

import arviz
import numpy as np
import psutil
import pytest
from safetensors.numpy import load_file
from scipy import stats

from bnode.client import ApiError
from tests import toy_task
from tests.serving import LiveServer, results_of, until

HEADS, TOSSES, STEPS = [1, 12], 20, 600
RUN = {"steps": STEPS, "burn_in": 150, "thin": 1, "seed": 5, "checkpoint_seconds": 0}
JOB = {"task": "coins", "heads": HEADS, "tosses": TOSSES, "sampler": {"type": "nuts"}, "run": RUN}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    site = toy_task.install(tmp_path_factory.mktemp("site"))
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    with LiveServer(tmp_path_factory.mktemp("coins"), PYTHONPATH=path) as live:
        yield live


@pytest.fixture(scope="module")
def job(server):
    job = server.run(JOB)
    assert job["state"] == "succeeded", job["error"]
    return job


def test_its_download_holds_the_exact_posterior(server, job, tmp_path):
    draws = load_file(server.client.download(job["id"], tmp_path / "coins.safetensors"))["bias"]
    assert draws.shape == (4, 450, 2)
    exact = stats.beta(np.add(HEADS, 1), TOSSES - np.array(HEADS) + 1)
    # Four standard errors, for an effective sample of 900.
    assert (abs(draws.mean(axis=(0, 1)) - exact.mean()) < 4 / 30 * exact.std()).all()
    np.testing.assert_allclose(draws.std(axis=(0, 1)), exact.std(), rtol=0.13)


def test_it_has_a_verdict_and_its_samplers_metrics(server, job, tmp_path):
    report = server.client.report(job["id"])
    assert report["verdict"]["status"] == "converged"
    assert list(report["parameters"]) == ["bias[0]", "bias[1]"]
    data = arviz.from_netcdf(server.client.download(job["id"], tmp_path / "coins.nc"))
    assert data.posterior["bias"].shape == (4, 450, 2)
    assert 0.7 < data.sample_stats["acceptance_rate"].mean() < 1


def test_killed_and_then_extended_it_gives_the_same_draws(server, job, tmp_path):
    other = server.client.submit(JOB | {"run": RUN | {"steps": STEPS - 50}})["id"]
    running = until(lambda: (found := server.client.job(other))["step"] and found)
    psutil.Process(running["worker"]["pid"]).kill()
    assert server.client.wait(other, timeout=120)["attempt"] == 2
    server.client.resume(other, steps=STEPS)
    assert server.client.wait(other, timeout=120)["state"] == "succeeded"
    assert results_of(server, other, tmp_path) == results_of(server, job["id"], tmp_path)


def test_a_mistake_in_its_spec_is_named_and_it_makes_no_predictions(server, job):
    with pytest.raises(ApiError, match="Did you mean 'tosses'"):
        server.client.submit(JOB | {"toses": 3})
    with pytest.raises(ApiError, match="makes no predictions"):
        server.client.predict(job["id"], [[1.0]])
