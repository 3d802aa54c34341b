"""A study through a real server: simulate the priors, fit two models, and compare them."""

import csv
import json

import arviz
import numpy as np
import pytest
from scipy import stats

from bnode import posterior
from bnode.client import ClientError
from bnode.spec.document import merge
from tests.dashboard.conftest import browser, visitor  # noqa: F401
from tests.dynamics import subjects
from tests.dynamics.jobs import normal
from tests.dynamics.subjects import DOSE, VARIES

POOLED = subjects.job("subjects") | {"name": "pooled"}
POPULATION = subjects.job("subjects", **VARIES) | {"name": "population"}
ALONE = {"task": "dynamics", "model": subjects.model(**VARIES)}


@pytest.fixture(scope="module")
def uploaded(server, tmp_path_factory):
    (path := tmp_path_factory.mktemp("study") / "subjects.csv").write_bytes(subjects.record()[0])
    return server.client.upload(path)


@pytest.fixture(scope="module")
def ids(server, uploaded):
    jobs = [server.run(spec) for spec in (POOLED, POPULATION)]
    assert [job["error"] for job in jobs] == [None, None]
    return [job["id"] for job in jobs]


def test_a_simulation_with_no_data_follows_the_priors(server):
    model = merge(ALONE, {"model": {"parameters": {"CL": {"varies": {"scale": 0.5}}}}})
    found = server.client.simulate(model, [0, 1], doses=[{"amount": DOSE}], per_draw=True)
    assert (found.draws, found.observations, found.states["central"].median[0]) == (1000, {}, DOSE)
    logs = np.log(found.quantities["half_life"].draws[:, 0] / np.log(2))
    assert stats.kstest(logs, stats.norm(1.5, 1.5).cdf).pvalue > 0.01
    again, other = (
        server.client.simulate(model, [0, 1], doses=[{"amount": DOSE}], per_draw=True, seed=seed)
        for seed in (0, 1)
    )
    assert again.document() == found.document() != other.document()


def test_a_simulation_may_have_fixed_values_inputs_noise_and_a_network(server):
    states = {
        "x": {"rate": "u - k * x", "initial": 1, "noise": {"scale": 0.1}},
        "y": {"rate": "f(x)", "initial": normal(), "noise": {}},
    }
    spec = {
        "task": "dynamics",
        "model": {"states": states, "parameters": {"k": 1}, "networks": {"f": {}}},
    }
    found = server.client.simulate(spec, [2], inputs={"u": 3}, parameters={"k": 2}, draws=50)
    exact = 1.5 - 0.5 * np.exp(-4)
    assert found.states["x"].median == pytest.approx(exact, rel=1e-3)
    assert found.observations["x"].upper == pytest.approx(exact + 0.196, abs=0.01)
    assert found.terms["f(x)"].lower < 0 < found.terms["f(x)"].upper
    assert "No observation of y" in found.warnings[0]


def test_a_simulation_with_data_takes_a_series_doses(server, uploaded):
    found = server.client.simulate(POPULATION, [0], series=3)
    assert (found.states["central"].median, found.warnings) == (DOSE, [])
    assert found.observations["conc"].lower < found.quantities["conc"].median
    assert "series '1', the first" in server.client.simulate(POPULATION, [0]).warnings[0]


@pytest.mark.parametrize(
    ("body", "field", "words"),
    [
        ({"times": [1]}, "spec", "Send JSON such as"),
        ({"spec": ALONE}, "times", "list some"),
        ({"spec": ALONE, "times": [1]}, "spec.model.states.central.initial", "give a number"),
        ({"spec": ALONE, "times": ["2024-01-01"]}, "times", "times are numbers"),
        ({"spec": ALONE, "times": [1], "draws": 0}, "draws", "greater than or equal to 1"),
        ({"spec": {"preset": "digits"}, "times": [1]}, "spec.task", "cannot be simulated"),
        ({"spec": subjects.job("none"), "times": [1]}, "spec.data.dataset", "none"),
    ],
)
def test_a_bad_simulation_is_refused_with_its_field(server, body, field, words):
    response = server.http.post("/v1/simulate", json=body)
    (error,) = response.json()["errors"]
    assert (response.status_code, error["field"]) == (422, field)
    assert words in error["message"]


def test_the_commands_simulate_check_forecast_and_report(server, ids, tmp_path):
    (spec := tmp_path / "job.json").write_text(json.dumps(ALONE))
    fixed = "--parameter", "CL=2", "--parameter", "V=10", "--csv"
    doses = "--dose", "amount=50,interval=2,repeats=1"
    for command in (("simulate", spec), ("forecast", ids[1])):
        printed = server.command(*command, "3", *doses, *fixed).stdout
        rows = {(row["name"], row["band"]): row for row in csv.DictReader(printed.splitlines())}
        exact = 5 * (np.exp(-0.6) + np.exp(-0.2))
        assert float(rows["conc", "quantity"]["median"]) == pytest.approx(exact, rel=1e-5)
    spec.write_text(json.dumps(POPULATION))
    checked = " ".join(server.command("check", spec).stdout.split())
    assert "conc = central / V observed in 'DV'" in checked
    assert "doses 8 varying CL (lognormal)" in checked
    assert "LOO        elpd" in server.command("report", ids[1]).stdout


def test_the_comparison_prefers_the_true_model(server, ids):
    best, other = server.client.compare(ids)
    assert (best["name"], best["difference"], best["difference_se"]) == ("population", 0, 0)
    ours, theirs = (server.client.report(each)["loo"]["pointwise"] for each in ids)
    differences = np.subtract(ours, theirs)
    assert other["difference"] == pytest.approx(differences.sum())
    assert other["difference_se"] == pytest.approx(48**0.5 * differences.std())
    assert f"job {ids[1]} predicts best" in server.command("compare", *ids).stdout
    findings = server.client.report(ids[0])["verdict"]["findings"]
    assert any("differ between series" in finding["message"] for finding in findings)


def test_only_jobs_on_the_same_observations_are_compared(server, ids):
    short = {"sampler": {"chains": 1}, "run": {"steps": 60}}
    fewer = server.run(merge(POOLED, short | {"data": {"where": "TIME < 9"}}))["id"]
    with pytest.raises(ClientError, match="different observations"):
        server.client.compare([*ids, fewer])
    with pytest.raises(ClientError, match="two or more different jobs"):
        server.client.compare([ids[0], ids[0]])


def test_a_download_holds_the_population_and_its_doses(server, ids, tmp_path):
    opened = posterior.load(server.client.download(ids[1], tmp_path / "draws.safetensors"))
    for question in ({"series": 2}, {}, {"doses": [{"amount": 5, "duration": 2}]}):
        served = server.client.forecast(ids[1], [1, 4], **question)
        assert served.document() == opened.predict([1, 4], **question).document()
    tree = arviz.from_netcdf(server.client.download(ids[1], tmp_path / "draws.nc"))
    assert tree.posterior["CL.series"].shape == (2, 200, 8)


def test_the_dashboard_shows_doses_and_the_models_checks(server, ids, visitor):  # noqa: F811
    report = server.client.report(ids[0])
    page = visitor.enter(server, f"jobs/{ids[0]}/posterior")
    assert visitor.traces("conc")[-1]["x"] == report["trajectories"][0]["dose_times"]
    page.get_by_text(f"{report['loo']['elpd']:.1f}".lstrip("-")).wait_for()
    row = page.get_by_role("row").filter(has_text="Between series")
    assert f"{report['residuals']['conc']['series']['size']:.2f}" in row.inner_text()
    visitor.enter(server, f"jobs/{ids[1]}")
    visitor.press("Clone", "link")
    cloned = visitor.spec()
    assert server.client.validate(cloned)["spec"] == server.client.job(ids[1])["spec"]
