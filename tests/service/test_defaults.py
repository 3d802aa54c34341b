"""A job that names only its data, and the samplers that it may get, through a real server."""

import numpy as np
import pytest

from tests.devices import ON_EACH_DEVICE
from tests.serving import LiveServer, results_of, worker_after_progress
from tests.training.tables import SMALL, noise_of, wavy


def upload_wavy(server, folder, rows):
    table, path = wavy(rows), folder / "wavy.csv"
    cells = np.column_stack([table.inputs, table.labels])
    np.savetxt(path, cells, "%.6f", ",", header="x,other,y", comments="")
    server.client.upload(path)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("defaults")
    with LiveServer(folder / "home", CUDA_VISIBLE_DEVICES="") as server:
        upload_wavy(server, folder, 200)
        yield server


def test_check_shows_each_choice(served, tmp_path):
    (tmp_path / "job.json").write_text('{"data": {"dataset": "wavy"}}')
    shown = " ".join(served.command("check", tmp_path / "job.json").stdout.split())
    for words in ("a neural ODE", "4 chains of mclmc", "inferred from the data", "300 s are spent"):
        assert words in shown


def test_a_bare_job_gives_calibrated_predictions_and_can_be_given_more_time(served):
    job = served.run({"data": {"dataset": "wavy"}, "run": {"max_seconds": 15}})
    inputs = np.array([[-0.6, 0.0], [0.6, 0.3]])
    found = served.client.predict(job["id"], inputs, thin=8)
    np.testing.assert_allclose(found.mean[:, 0], np.sin(3 * inputs[:, 0]), atol=0.2)
    np.testing.assert_allclose(found.deviation[:, 0], noise_of(inputs), rtol=0.4)
    assert job["step"] == job["total_steps"] == job["spec"]["run"]["steps"]

    served.command("resume", job["id"], "--max-seconds", 10)
    longer = served.client.wait(job["id"], timeout=120)
    assert (longer["state"], longer["step"]) == ("succeeded", longer["total_steps"])
    assert longer["step"] > job["step"]
    assert served.client.report(job["id"])["scope"]["draws"] == longer["draws"]


@ON_EACH_DEVICE
def test_mclmc_that_is_killed_goes_on_to_the_same_draws(device, tmp_path):
    run = {"steps": 6000, "burn_in": 4000, "thin": 100, "checkpoint_seconds": 0.1, "device": device}
    sampler = {"type": "mclmc", "chains": 2, "substeps": 25 if device == "cuda" else 4}
    job = SMALL | {"data": {"dataset": "wavy"}, "sampler": sampler, "run": run}
    with LiveServer(tmp_path / "home") as server:
        upload_wavy(server, tmp_path, 400)
        job_id = server.client.submit(job)["id"]
        worker_after_progress(server, job_id).kill()
        resumed = server.client.wait(job_id, timeout=200)
        assert (resumed["state"], resumed["attempt"], resumed["engine"]) == (
            "succeeded",
            2,
            "unrolled",
        )
        assert "Going on from step" in server.client.logs(job_id)
        calm = server.run(job)["id"]
        assert results_of(server, job_id, tmp_path) == results_of(server, calm, tmp_path)
