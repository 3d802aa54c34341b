"""`bnode.fit`, and what other tools make of its results."""

import _thread
import signal
import threading

import arviz
import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import stats
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import bnode
from bnode.client import ClientError
from tests.dashboard.conftest import browser  # noqa: F401
from tests.serving import ENDLESS_JOB, until

matplotlib.use("agg")
pytestmark = pytest.mark.filterwarnings("ignore:.*findings say more", "ignore:Estimated shape")

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(80, 2))
TABLE = pd.DataFrame(
    {"dose": X[:, 0], "price": 3 + 2 * X[:, 0] + 0.5 * X[:, 1], "age": X[:, 1] ** 3}
)
TABLE.loc[[3, 9], "age"] = np.nan
TABLE["age"] = TABLE["age"].sample(frac=1, random_state=0).to_numpy()
LINEAR = {
    "name": "<b>$\\linear$</b>",
    "model": {"layers": [{"type": "dense", "units": 1}]},
    "sampler": {"type": "nuts", "chains": 2},
    "run": {"steps": 300, "burn_in": 100, "thin": 1},
}
TIMES = np.tile(np.linspace(0, 3, 8), 2)
SERIES = pd.DataFrame({"t": TIMES, "flask": np.repeat(["a", "é"], 8)})
SERIES["x"] = np.repeat([2, 3], 8) * np.exp(-0.7 * TIMES) + RANDOM.normal(0, 0.05, 16)
SERIES["z"] = RANDOM.poisson(30 * np.exp(-0.7 * TIMES))
DECAY = {
    "task": "dynamics",
    "data": {"series": "flask"},
    "model": {
        "states": {
            "x": {"rate": "-k * x"},
            "z": {"rate": "-k * z", "initial": 30, "noise": {"type": "poisson"}},
        },
        "parameters": {"k": {"type": "lognormal"}},
    },
    "sampler": {"chains": 2},
    "run": {"steps": 300, "burn_in": 150},
}


@pytest.fixture(scope="module", autouse=True)
def _shared_server(server):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BNODE_URL", server.url)
        patch.setenv("BNODE_TOKEN", server.token)
        yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def linear():
    return bnode.fit(TABLE, LINEAR, target="price", progress=False)


@pytest.fixture(scope="module")
def decay():
    return bnode.fit(SERIES, DECAY, progress=False)


def test_a_frame_with_gaps_gives_intervals_that_line_up_with_new_rows(linear, server):
    new = pd.DataFrame({"age": [np.nan, 0], "dose": [1.0, -1.0]}, index=["p", "q"])
    found = linear.predict(new, level=0.9).to_frame()
    assert found.index.tolist() == ["p", "q"]
    assert found["mean"]["q"] == pytest.approx(1, abs=0.2)
    assert found["upper"]["q"] - found["lower"]["q"] == pytest.approx(2 * 1.645 * 0.5, rel=0.25)
    assert found["model_deviation"]["p"] > 2 * found["model_deviation"]["q"]
    pd.testing.assert_frame_equal(
        server.client.predict(linear.id, new, level=0.9).to_frame(), found
    )
    assert any("Some cells are missing: 2 of 'age'" in it for it in linear.report["warnings"])


def test_the_results_come_as_frames(linear, decay):
    assert linear.scores_frame().loc["validation", "examples"] == 8
    draws = linear.draws_frame(["layers.0.weight"])
    assert draws.loc[(1, 7), "layers.0.weight[0, 2]"] == linear.draws["layers.0.weight"][1, 7, 0, 2]
    assert len(linear.metrics_frame()) == 600
    assert decay.parameters_frame().loc["k", "mean"] == pytest.approx(0.7, abs=0.05)
    assert decay.draws_frame()["k"].mean() == pytest.approx(decay.parameters_frame()["mean"]["k"])
    forecast = decay.predict([0, 5], series="é").to_frame().set_index(["band", "name", "time"])
    assert forecast["median"]["state", "x", 0] == pytest.approx(3, abs=0.2)


def test_a_notebook_shows_the_verdict_and_users_text_as_text(linear):
    shown = linear._repr_html_()
    assert f"Verdict: {linear.report['verdict']['status'].replace('_', ' ')}." in shown
    assert "&lt;b&gt;$\\linear$&lt;/b&gt;" in shown


def test_the_figures_show_the_reports_and_the_predictions_numbers(linear, decay):
    (axes,) = linear.plot_calibration().axes
    held = linear.report["scores"]["validation"]["intervals"]
    assert axes.lines[1].get_ydata().tolist() == [each["coverage"] for each in held]
    trace = decay.report["diagnostics"]["mixing"]["log_density"]["values"]
    assert [line.get_ydata().tolist() for line in decay.plot_traces().axes[0].lines] == trace
    assert [axes.get_title() for axes in decay.plot_bands().axes] == [
        "x, a",
        "z, a",
        "x, é",
        "z, é",
    ]
    assert decay.plot_bands([0, 9], series="a").axes[0].lines[0].get_xdata().tolist() == [0, 9]
    (axes,) = linear.plot_bands(TABLE, along="dose").axes
    assert axes.lines[0].get_xdata().tolist() == sorted(TABLE["dose"])
    axes.figure.canvas.draw()
    with pytest.raises(ValueError, match="Give the inputs"):
        linear.plot_bands()


@pytest.mark.parametrize(
    ("job", "names"), [("linear", ["layers.0.weight"]), ("decay", ["k", "x.initial"])]
)
def test_arviz_summarises_plots_and_compares(request, job, names):
    fit = request.getfixturevalue(job)
    data = fit.to_arviz()
    assert data.sample_stats["diverging"].dtype == bool
    assert data.sample_stats["tree_depth"].dtype.kind == "i"
    assert arviz.summary(data, var_names=names)["r_hat"].max() < 1.05
    assert len(arviz.plot_trace(data, var_names=names)) == len(names)
    assert arviz.plot_pair(data, var_names=names, divergences=True).shape == (2, 2)
    assert np.size(arviz.plot_ppc(data, num_pp_samples=5)) == len(data.observed_data)
    table = arviz.compare({"all": data, "half": fit.to_arviz(chains=[1])})
    assert table["elpd_diff"].max() < 2
    for name, seen in data.observed_data.items():
        simulated = data.posterior_predictive[name]
        low, high = simulated.quantile([0.025, 0.975], ["chain", "draw"])
        assert ((low <= seen) & (seen <= high)).mean() > 0.85


def test_a_networks_pointwise_arrays_are_those_of_its_draws(linear):
    data = linear.to_arviz()
    rows = TABLE.iloc[data.observed_data["observation"].values]
    np.testing.assert_array_equal(data.observed_data["price"], rows["price"])
    own = linear.predict(rows, per_draw=True)
    expected = stats.norm.logpdf(rows["price"], own.draw_means[..., 0], own.draw_noise)
    np.testing.assert_allclose(data.log_likelihood["price"], expected, atol=1e-4)
    offsets = data.sample_stats["lp"] + len(rows) * data.sample_stats["loss"]
    assert float(offsets.std()) < 1e-3 < float(data.sample_stats["lp"].std())
    assert data.posterior["feature"].values.tolist() == ["dose", "age", "age="]

    some = linear.to_arviz(thin=7, observations=10)
    assert some.log_likelihood["price"].shape == (2, 29, 10)
    assert some.log_likelihood.attrs["observations"].startswith("10 of the 72 fitted")
    assert "log_likelihood" not in linear.to_arviz(observations=0)


def test_a_systems_pointwise_arrays_give_its_reports_loo_and_name_its_series(decay):
    data = decay.to_arviz()
    assert arviz.loo(data, reff=1).elpd_loo == pytest.approx(decay.report["loo"]["elpd"], abs=0.01)
    assert float(data.posterior["x.initial"].sel(series="é").mean()) == pytest.approx(3, abs=0.2)
    terms = data.log_likelihood["y"]
    assert terms["variable"].values.tolist() == ["x"] * 16 + ["z"] * 16
    assert terms["series"].values.tolist() == [*SERIES["flask"]] * 2
    np.testing.assert_allclose(data.observed_data["z_time"], TIMES)


def test_arrays_are_classified_and_their_classes_are_named():
    labels = np.array(["low", "mid", "high"])[np.digitize(X[:, 0], [-0.5, 0.5])]
    quick = {"model": {"layers": [{"type": "dense", "units": 3}]}, "sampler": {"type": "sgld"}}
    fit = bnode.fit((X, labels), quick | {"run": {"steps": 200}}, progress=False)
    assert fit.predict([[-2, 0], [2, 0]]).labels.tolist() == ["low", "high"]
    weights = fit.to_arviz().posterior["layers.0.weight"]
    assert (
        weights.sel({"class": "high"})[..., 0].mean() > weights.sel({"class": "low"})[..., 0].mean()
    )


def test_times_and_values_are_a_record_of_the_states():
    model = {"states": {"x": {"rate": "-k * x"}}, "parameters": {"k": {"type": "lognormal"}}}
    spec = {"task": "dynamics", "model": model, "sampler": {"chains": 1}, "run": {"steps": 100}}
    fit = bnode.fit((TIMES[:8], SERIES["x"].to_numpy()[:8]), spec, progress=False)
    assert fit.draws["k"].mean() == pytest.approx(0.7, abs=0.15)


def test_a_file_may_be_edited_between_fits_and_its_draws_outlive_it(server, tmp_path):
    quick, path = LINEAR | {"sampler": {"type": "sgld"}, "run": {"steps": 20}}, tmp_path / "t.csv"
    fits = []
    for rows in (40, 50):
        TABLE[:rows].dropna().to_csv(path, index=False)
        fits.append(bnode.fit(path, quick, progress=False))
    assert fits[0].spec["data"]["dataset"] != fits[1].spec["data"]["dataset"]
    server.client.delete_dataset(fits[0].spec["data"]["dataset"])
    data = fits[0].to_arviz()
    assert data.groups() == ["posterior", "sample_stats"]
    assert "Unknown data set" in data.sample_stats.attrs["observations"]
    with pytest.raises(ClientError, match="Cannot read"):
        bnode.fit(tmp_path / "absent.csv")


def test_an_interrupt_keeps_the_draws_so_far(server, request):
    def interrupt():
        until(lambda: any(job["draws"] for job in server.client.jobs(state="running")))
        _thread.interrupt_main()

    # A shell starts a background job with the signal ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    threading.Thread(target=interrupt).start()
    with pytest.warns(UserWarning, match="was stopped at step"):
        fit = bnode.fit("digits", ENDLESS_JOB, progress=False)
    assert server.client.job(fit.id)["state"] == "cancelled"
    assert fit.predict(np.zeros((1, 28, 28))).draws == server.client.job(fit.id)["draws"]
    assert "was stopped at step" in fit._repr_html_()


def test_the_metrics_reach_tensorboard(linear, server, tmp_path):
    for _ in range(2):
        assert server.command("metrics", linear.id, "--tensorboard", tmp_path).returncode == 0
    events = EventAccumulator(str(tmp_path / linear.id / "chain-1"), {"tensors": 0}).Reload()
    losses = server.client.metrics(linear.id, ["loss"], chain=1)
    written = [(it.step, it.tensor_proto.float_val[0]) for it in events.Tensors("loss")]
    np.testing.assert_allclose(
        written, [*zip(losses["step"], losses["values"]["loss"], strict=True)], 1e-6
    )


@pytest.mark.parametrize(("job", "panels"), [("linear", "Calibration"), ("decay", "x, é")])
def test_a_report_is_one_whole_page(request, server, browser, tmp_path, job, panels):  # noqa: F811
    fit = request.getfixturevalue(job)
    assert server.command("report", fit.id, "--html", cwd=tmp_path).returncode == 0
    page, asked, errors = browser.new_page(), [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("pageerror", errors.append)
    page.goto(address := (tmp_path / f"{fit.id}.html").as_uri())
    page.locator(".gtitle", has_text=panels).wait_for()
    assert page.locator("h3").inner_text() == fit.spec["name"]
    assert fit.report["verdict"]["summary"] in page.locator("body").inner_text()
    assert (asked, errors) == ([address], [])
    page.close()
