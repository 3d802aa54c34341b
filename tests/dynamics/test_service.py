"""A dynamics job through a real server, from upload to prediction."""

import csv as csv_module
import json
import os
import signal

import arviz
import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

from bnode import posterior
from bnode.client import ApiError, ClientError
from bnode.client.commands.forecasts import parse_times
from bnode.spec.document import merge
from examples import forecast_plot
from tests.dashboard.conftest import browser, visitor  # noqa: F401
from tests.dynamics.jobs import DECAY, TIMES, csv, example
from tests.serving import until

DATES = pd.Timestamp("2024-02-27") + pd.to_timedelta(TIMES, "D")
JOB = merge(DECAY, {"model": {"states": {"lost": {"rate": "k * x", "initial": 0}}}}) | {
    "task": "dynamics",
    "data": {"dataset": "decay", "observe": {"x": "Level <b>"}, "validation": 0.25},
    "sampler": {"type": "nuts", "chains": 2},
    "run": {"steps": 600, "checkpoint_seconds": 0},
}


@pytest.fixture(scope="module")
def job(server, tmp_path_factory):
    levels = 5 * np.exp(-0.6 * TIMES) + np.random.default_rng(0).normal(0, 0.1, len(TIMES))
    (path := tmp_path_factory.mktemp("series") / "decay.csv").write_bytes(
        csv(**{"when": DATES, "Level <b>": levels})
    )
    server.client.upload(path)
    job = server.run(JOB)
    assert job["state"] == "succeeded", job["error"]
    return job


def test_the_job_its_metrics_and_its_report(server, job):
    assert (job["device"], job["engine"], job["draws"]) == ("cpu", "numba", 300)
    metrics = server.client.metrics(job["id"], chain=1)["values"]
    contract = {"loss", "step_size", "grad_norm", "nfe", "rejected_steps", "step_seconds"}
    assert metrics.keys() >= contract | {"host_rss_bytes", "diverging", "tree_depth"}
    assert len(set(metrics["step_size"][300:])) == 1 < len(set(metrics["step_size"][:300]))
    report = server.client.report(job["id"])
    assert report["parameters"]["k"]["q05"] < 0.6 < report["parameters"]["k"]["q95"]
    held_out = report["scores"]["validation"]
    assert (held_out["examples"], held_out["coverage"] > 0.6) == (3, True)
    assert 0 < held_out["crps"] < held_out["rmse"] < 0.2
    assert report["trajectories"][0]["states"]["x"]["held_out"] == [False] * 9 + [True] * 3


def test_downloads_have_the_users_names_and_predict_as_the_server_does(server, job, tmp_path):
    path = server.client.download(job["id"], tmp_path / "draws.safetensors")
    draws = load_file(path)
    assert {name: array.shape for name, array in draws.items()} == dict.fromkeys(
        ["k", "x.initial", "x.noise"], (2, 300)
    )
    tree = arviz.from_netcdf(server.client.download(job["id"], tmp_path / "draws.nc"))
    np.testing.assert_array_equal(tree.posterior["x.noise"], draws["x.noise"])
    assert tree.sample_stats["energy"].shape == (2, 300)

    asked = {"initial": {"x": 2}, "per_draw": True, "thin": 3, "chains": [1]}
    offline = posterior.load(path).predict(DATES.to_numpy(), **asked)
    served = server.client.forecast(job["id"], DATES, **asked)
    assert served.document() == offline.document()
    exact = 2 * np.exp(-np.outer(draws["k"][1, ::3], TIMES))
    np.testing.assert_allclose(served.states["x"].draws, exact, rtol=1e-4)


@pytest.mark.parametrize(
    ("body", "field", "message"),
    [
        ({"inputs": [[1, 2]]}, "times", "A dynamics job predicts at times"),
        ({"times": [3]}, "times", "The table's times are dates"),
        ({"times": ["2020-01-01"]}, "times", "The series starts at 2024-02-27"),
        ({"times": ["2025-01-01"], "initial": {"y": 1}}, "initial", "There is no state 'y'"),
        ({"times": ["2025-01-01"], "series": "a"}, "series", "a single series"),
        ({"times": ["2025-01-01"], "inputs": {"u": 1}}, "inputs", "The model has no input"),
        ({"times": ["2025-01-01"], "quantile": [0.5]}, "quantile", "Did you mean 'quantiles'?"),
        ({"times": [None]}, "times[0]", "should be a valid number"),
    ],
)
def test_a_bad_question_is_refused_with_its_field(server, job, body, field, message):
    response = server.http.post(f"/v1/jobs/{job['id']}/predict", json=body)
    (error,) = response.json()["errors"]
    assert (response.status_code, error["field"]) == (422, field)
    assert message in error["message"]


def test_a_forecast_that_would_hold_the_predictor_is_refused(server, job):
    assert server.client.forecast(job["id"], ["9999-01-01"]).failed_draws == 0
    restless = {"model": {"states": {"lost": {"rate": "cos(t)"}}}, "run": {"steps": 400}}
    job_id = server.run(merge(JOB, restless))["id"]
    with pytest.raises(ApiError, match="ask for earlier times, or select fewer draws") as caught:
        server.client.forecast(job_id, ["9999-01-01"])
    assert caught.value.status == 422
    assert server.client.forecast(job_id, ["2025-01-01"]).failed_draws == 0


def test_an_answer_has_a_limit(server, job):
    with pytest.raises(ApiError, match="over the limit of 5,000,000") as caught:
        server.client.forecast(job["id"], ["2025-01-01"] * 5000, per_draw=True)
    assert caught.value.status == 413


def test_the_commands_check_report_and_forecast(server, job, tmp_path):
    (spec := tmp_path / "job.json").write_text(json.dumps(JOB))
    checked = server.command("check", spec).stdout
    assert "dx/dt = -k * x" in checked
    assert "initial state at when = 2024-02-27, the table's first time" in checked
    assert "x.noise" in server.command("report", job["id"]).stdout
    path = server.client.download(job["id"], tmp_path / "draws.safetensors")
    printed = server.command("forecast", path, "2024-02-27", "--initial", "x=7", "--csv")
    state, _, observation = csv_module.DictReader(printed.stdout.splitlines())
    assert (state["band"], float(state["lower"]), float(state["upper"])) == ("state", 7, 7)
    assert float(observation["lower"]) < 7 < float(observation["upper"])


def test_the_dashboard_shows_fans_a_phase_portrait_and_marginals(server, job, visitor):  # noqa: F811
    fan = server.client.report(job["id"])["trajectories"][0]["states"]["x"]
    visitor.enter(server, f"jobs/{job['id']}/posterior")
    *bands, median, observed, held_out = visitor.traces("x")
    assert bands[0]["y"] == fan["observation"][-1] + fan["observation"][0][::-1]
    assert median["y"] == fan["state"][2]
    assert (observed["y"] + held_out["y"], len(held_out["y"])) == (fan["observed_values"], 3)
    (bars,) = visitor.traces("k")
    assert bars["x"][np.argmax(bars["y"])] == pytest.approx(0.6, abs=0.05)
    plot = visitor.plot("Phase portrait")
    paths = until(lambda: plot.evaluate("plot => plot.data"))
    assert [path["x"] for path in paths] == fan["draws"]
    visitor.press("Live", "link")
    for words in ("−log density, per observation", "calls a solve lately"):
        visitor.page.get_by_text(words).wait_for()
    visitor.press("Clone", "link")
    cloned = visitor.spec()
    assert "initial" not in cloned["model"]["states"]["x"]
    assert server.client.validate(cloned)["spec"] == job["spec"]


def test_a_frequency_is_shown_with_the_digits_that_are_known(server, visitor, tmp_path):  # noqa: F811
    times = np.arange(60) / 3
    angles = np.cos(2.59713 * times) + np.random.default_rng(0).normal(0, 0.001, len(times))
    (tmp_path / "pendulum.csv").write_bytes(csv(time=times, x=angles))
    server.client.upload(tmp_path / "pendulum.csv")
    states = {"x": {"rate": "v", "initial": 1}, "v": {"rate": "-w^2 * x", "initial": 0}}
    model = {"states": states, "parameters": {"w": {"type": "lognormal", "loc": 1, "scale": 0.3}}}
    short = {"sampler": {"chains": 1}, "run": {"steps": 300}}
    job = server.run({"task": "dynamics", "data": {"dataset": "pendulum"}, "model": model} | short)
    known = server.client.report(job["id"])["parameters"]["w"]
    lines = server.command("report", job["id"]).stdout.splitlines()
    printed = next(line for line in lines if line.startswith("w ")).split()
    page = visitor.enter(server, f"jobs/{job['id']}/posterior")
    shown = page.get_by_role("row").filter(has_text="2.597").inner_text().split()
    expected = pytest.approx([known[key] for key in ("mean", "q05", "q95")], abs=known["sd"] / 10)
    assert known["sd"] < 1e-4
    assert [float(printed[column]) for column in (1, 3, 4)] == expected
    assert [float(shown[column]) for column in (1, 3, 5)] == expected


def test_a_job_out_of_memory_is_advised_of_its_own_keys(server, job):
    wide = {"networks": {"field": {"hidden": [512] * 6}}}
    run = {"memory_limit_bytes": 50_000_000}
    error = server.run({"task": "dynamics", "data": JOB["data"], "model": wide, "run": run})[
        "error"
    ]
    assert "raise run.memory_limit_bytes, lower sampler.chains or model.solver.max_steps" in error
    assert "data.stream" not in error


def test_a_range_of_times_includes_its_end_and_a_date_is_no_range():
    assert parse_times("0:0.3:0.1") == [0, 0.1, 0.2, 0.3]
    assert parse_times("2024-01-01T12:30") == ["2024-01-01T12:30"]
    with pytest.raises(ClientError, match="FIRST:LAST:STEP"):
        parse_times("5:1:1")
    with pytest.raises(ClientError, match="for numbers only"):
        parse_times("2024-03-04:2024-03-06:12")


def test_the_example_plots_the_data_within_the_bands(server, job):
    axes, _ = forecast_plot.plot(server.client, job["id"]).axes
    observed, median = axes.lines
    assert (len(axes.collections), len(observed.get_ydata())) == (2, len(TIMES))
    assert median.get_ydata()[0] == pytest.approx(5, abs=0.3)


@pytest.mark.parametrize("preset", ["spiral", "lotka-volterra", "lotka-volterra-ude"])
def test_a_preset_needs_no_upload(server, preset):
    validation = server.client.validate({"preset": preset})
    assert validation["spec"]["task"] == "dynamics"
    assert validation["splits"].keys() == {"train", "validation"}


def test_a_killed_job_has_the_draws_of_an_undisturbed_one(server, job, tmp_path):
    client = server.client
    job_id = client.submit(merge(JOB, {"run": {"steps": 10**6, "burn_in": 300}}))["id"]
    running = until(lambda: (seen := client.job(job_id))["checkpoint_step"] and seen)
    os.kill(running["worker"]["pid"], signal.SIGKILL)
    until(lambda: (seen := client.job(job_id))["attempt"] == 2 and seen["draws"] >= 300)
    client.cancel(job_id)
    assert client.wait(job_id)["state"] == "cancelled"
    killed, whole = (
        load_file(client.download(each, tmp_path / each, stop=300)) for each in (job_id, job["id"])
    )
    np.testing.assert_equal(killed, whole)
    with pytest.raises(ApiError, match="counts steps"):
        client.resume(job_id, epochs=2)


def test_lynx_and_hare_match_the_reference_posterior(server, test_data, tmp_path):
    server.client.upload(test_data / "series" / "hudson-bay-lynx-hare.csv", name="pelts")
    job = server.run(example("lynx_hare.yaml", data={"dataset": "pelts"}))
    draws = load_file(server.client.download(job["id"], tmp_path / "pelts"))
    report = server.client.report(job["id"])
    file = test_data / "posteriordb" / "hudson_lynx_hare-lotka_volterra.summary.json"
    names = ["alpha", "beta", "gamma", "delta"]
    names += [f"{state}.{part}" for part in ("initial", "noise") for state in ("hare", "lynx")]
    for name, known in zip(names, json.loads(file.read_text())["parameters"].values(), strict=True):
        assert abs(draws[name].mean() - known["mean"]) < 0.1 * known["sd"], name
        assert draws[name].std() == pytest.approx(known["sd"], rel=0.1), name
        assert report["parameters"][name]["rhat"] < 1.01, name
    assert report["verdict"]["status"] == "converged"
