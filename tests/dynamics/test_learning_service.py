"""A neural ODE through a real server: from records as they were saved to the dashboard."""

import os
import signal

import h5py
import numpy as np
import pytest
from playwright.sync_api import expect
from safetensors.numpy import load_file
from scipy.integrate import odeint

from bnode import posterior
from bnode.spec.document import merge
from tests.dashboard.conftest import browser, visitor  # noqa: F401
from tests.dynamics.jobs import csv, example
from tests.serving import until

TIMES = np.arange(30) / 2
JOB = example(
    "tanks.yaml",
    data={"dataset": "vats", "initial_window": 2},
    model={"hidden_states": 0, "networks": {"field": {"hidden": [6]}}},
    sampler={"chains": 2, "substeps": 8},
    run={"steps": 400, "burn_in": 200},
)


def record(period, first):
    pump = 2 + np.sin(TIMES / period)
    level = odeint(lambda x, t: np.interp(t, TIMES, pump) - x / 2, first, TIMES)[:, 0]
    return pump, level + np.random.default_rng(first).normal(0, 0.03, len(TIMES))


def save(path, unit=1):
    (u_est, y_est), (u_val, y_val) = record(1, 2), record(1.3, 4)
    steps = [0.5] + [""] * (len(TIMES) - 1)
    path.write_bytes(csv(uEst=u_est, uVal=u_val, yEst=unit * y_est, yVal=unit * y_val, Ts=steps))
    return path


@pytest.fixture(scope="module")
def job(server, tmp_path_factory):
    server.client.upload(save(tmp_path_factory.mktemp("vats") / "vats.csv"))
    job = server.run(JOB)
    assert job["state"] == "succeeded", job["error"]
    return job


def test_the_held_out_record_is_simulated_to_within_twice_its_noise(server, job):
    scores = server.client.report(job["id"])["scores"]["validation"]
    assert (job["spec"]["sampler"]["type"], scores["examples"]) == ("mclmc", len(TIMES) - 2)
    assert scores["rmse"] < 0.06


@pytest.mark.filterwarnings("ignore:After 400 steps")
def test_a_new_record_is_forecast_alike_by_the_server_and_from_a_download(server, job, tmp_path):
    pump, level = record(0.8, 3)
    question = {
        "inputs": {"pump": {"times": TIMES, "values": pump}},
        "observed": {"level": {"times": TIMES[:3], "values": level[:3]}},
    }
    served = server.client.forecast(job["id"], TIMES, **question)
    loaded = posterior.load(server.client.download(job["id"], tmp_path / "draws"))
    assert loaded.predict(TIMES, **question).document() == served.document()
    np.testing.assert_allclose(served.states["level"].median, level, atol=0.15)


def test_a_killed_job_has_the_draws_of_an_undisturbed_one(server, job, tmp_path):
    client, endless = server.client, {"run": {"steps": 10**6, "checkpoint_seconds": 0.1}}
    job_id = client.submit(merge(JOB, endless))["id"]
    running = until(lambda: (seen := client.job(job_id))["checkpoint_step"] and seen)
    os.kill(running["worker"]["pid"], signal.SIGKILL)
    until(lambda: (seen := client.job(job_id))["attempt"] == 2 and seen["draws"] >= 200)
    client.cancel(job_id)
    client.wait(job_id)
    killed, whole = (
        load_file(client.download(each, tmp_path / each, stop=200)) for each in (job_id, job["id"])
    )
    np.testing.assert_equal(killed, whole)


def test_the_dashboard_shows_the_field_along_each_argument(server, job, visitor):  # noqa: F811
    page = visitor.enter(server, f"jobs/{job['id']}/posterior")
    for argument in ("level", "pump"):
        expect(page.get_by_text(f"field(level, pump)[0] along {argument}")).to_be_visible()
    expect(page.get_by_text("range of the data")).to_have_count(2)


def test_a_clone_takes_its_default_rates_from_its_own_data(server, job, visitor, tmp_path):  # noqa: F811
    server.client.upload(save(tmp_path / "small-vats.csv", unit=1000))
    visitor.excuse("422")
    page = visitor.enter(server, f"new?clone={job['id']}")
    assert server.client.validate(visitor.spec("hidden_states"))["spec"] == job["spec"]
    page.get_by_role("combobox", name="Data set", exact=True).select_option("small-vats")
    documents = visitor.spec("small-vats"), merge(JOB, {"data": {"dataset": "small-vats"}})
    cloned, fresh = map(server.client.validate, documents)
    assert cloned["spec"] == fresh["spec"] != job["spec"]


@pytest.mark.filterwarnings("ignore:After 60 steps")
def test_a_record_in_windows_is_shown_and_forecast_from_a_download(server, job, visitor, tmp_path):  # noqa: F811
    cut = server.run(merge(JOB, {"data": {"window": 10}, "run": {"steps": 60, "burn_in": 30}}))
    served = server.client.forecast(cut["id"], TIMES[12:], series="estimation")
    loaded = posterior.load(server.client.download(cut["id"], tmp_path / "draws"))
    assert loaded.predict(TIMES[12:], series="estimation from 5").document() == served.document()
    np.testing.assert_allclose(served.states["level"].median, record(1, 2)[1][12:], atol=0.15)
    page = visitor.enter(server, f"jobs/{cut['id']}/posterior")
    names = [*(f"estimation from {start}" for start in (0, 5, 10)), "test"]
    expect(page.get_by_role("combobox", name="Series", exact=True).locator("option")).to_have_text(
        names
    )


def test_more_chains_than_have_metrics_are_all_judged_and_downloaded(server, job, tmp_path):
    changes = {"sampler": {"chains": 128, "substeps": 1}, "run": {"steps": 40, "burn_in": 20}}
    many = server.run(merge(JOB, changes))
    diagnostics = server.client.report(many["id"])["diagnostics"]
    assert np.shape(diagnostics["mixing"]["log_density"]["values"]) == (128, 10)
    assert len(diagnostics["transitions"]["acceptance_rate"]) == 128
    with h5py.File(server.client.download(many["id"], tmp_path / "draws.nc")) as file:
        assert file["posterior/level.noise"].shape == (128, 20)
