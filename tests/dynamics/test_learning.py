"""Fits that are hard to start, and terms that are learned."""

import numpy as np
import pytest
from scipy import integrate

from bnode.models.dynamics.model import DynamicsModel
from bnode.tasks.dynamics.starting.warm_start import WarmStart
from tests.dynamics.jobs import SeriesJob, csv, example, normal, prepare


@pytest.mark.parametrize("seed", range(3))
def test_the_warm_start_does_not_flatten_on_twelve_periods_in_thousands_of_units(seed):
    times = np.linspace(0, 12 * 500, 150)
    seen = 1e-5 * (np.cos(2 * np.pi * times / 500) + np.random.default_rng(0).normal(0, 0.1, 150))
    states = {"x": {"rate": "w * v"}, "v": {"rate": "-w * x", "initial": normal(0, 1e-5)}}
    frequency = {"type": "lognormal", "loc": -5.5, "scale": 1}
    document = {"model": {"states": states, "parameters": {"w": frequency}}}
    resolved, measurements = prepare(csv(time=times, x=seen), document)
    target = DynamicsModel(resolved.spec, measurements)
    fits = WarmStart(target, np.random.default_rng(seed), lambda: None).fits()
    position = max(fits, key=lambda fit: fit.log_density).position
    assert target.draw(position)[0] == pytest.approx(2 * np.pi / 500, rel=1e-3)


def test_a_learned_term_is_given_along_the_path_and_as_a_function_and_holds_the_truth(tmp_path):
    def uptake(x):
        return 3 * x / (2 + x)

    times, columns = np.linspace(0, 5, 21), {"run": [], "time": [], "x": [], "feed": []}
    for run, (first, feed) in enumerate([(8, 0), (0, 2), (5, 1)]):
        path = integrate.odeint(lambda x, _, feed=feed: feed - uptake(x), first, times)[:, 0]
        columns["x"] += list(path + np.random.default_rng(run).normal(0, 0.05, len(times)))
        for name, cells in (("run", [run] * 21), ("time", times), ("feed", [feed] + [""] * 20)):
            columns[name] += list(cells)
    model = {"states": {"x": {"rate": "feed - f(x)"}}, "networks": {"f": {"hidden": [8]}}}
    document = {
        "data": {"series": "run", "inputs": ["feed"], "validation": {"series": [2]}},
        "model": model | {"solver": {"rtol": 1e-4}},
        "sampler": {"type": "nuts", "chains": 2, "max_depth": 7},
        "run": {"steps": 300},
    }
    job = SeriesJob(csv(**columns), document, tmp_path).run()
    assert job.draws("x.initial").mean(axis=0) == pytest.approx([8, 0, 5], abs=0.15)
    assert job.draws("f.0.weight").shape == (300, 8, 1)
    assert job.report.scores["validation"].rmse < 0.1
    assert list(job.report.parameters) == [
        "x.noise",
        "x.initial[0]",
        "x.initial[1]",
        "x.initial[2]",
    ]

    xs = np.linspace(0.5, 7, 12)[:, None]
    function = job.predict(points={"f": xs}, level=0.99).networks["f"]
    assert ((function.lower < uptake(xs)) & (uptake(xs) < function.upper)).all()
    assert (function.upper - function.lower).max() < 0.5

    feed = {"times": [0, 4], "values": [0, 2]}
    new = job.predict([0, 2, 4], initial={"x": 6}, inputs={"feed": feed})
    truth = integrate.odeint(lambda x, t: t / 2 - uptake(x), 6, [0, 2, 4])[:, 0]
    assert new.states["x"].median == pytest.approx(truth, abs=0.1)
    assert new.terms["f(x)"].median == pytest.approx(uptake(truth), abs=0.1)


def test_exported_weights_are_those_of_torchs_layers(tmp_path):
    run = {"sampler": {"type": "nuts", "chains": 1, "max_depth": 2}, "run": {"steps": 4}}
    table = csv(time=range(5), x=[1, 2, 3, 2, 1], y=[0, 1, 0, -1, 0])
    job = SeriesJob(
        table, {"model": {"networks": {"field": {"hidden": [3]}}}} | run, tmp_path
    ).run()
    network, point = job.spec.model.networks["field"], np.array([1.5, 0.2])
    w0, b0, w1, b1 = (
        job.draws(f"field.{n}.{part}")[0] for n in "01" for part in ("weight", "bias")
    )
    hidden = np.tanh(w0 @ ((point - network.input_mean) / network.input_scale) + b0)
    found = job.predict(points={"field": [point]}, per_draw=True).networks["field"].draws[0, 0]
    np.testing.assert_allclose(found, (w1 @ hidden + b1) * network.output_scale)


def test_the_influenza_example_follows_the_outbreak(tmp_path, test_data):
    table = (test_data / "series" / "influenza_england_1978_school.csv2").read_bytes()
    job = SeriesJob(table, example("influenza.yaml", run={"steps": 800}), tmp_path).run()
    assert list(job.findings) == ["residuals"]  # Real stays vary less than exponential ones do.
    assert job.report.residuals["I"].correlation.size == pytest.approx(0.76, abs=0.05)
    assert 2.5 < np.median(job.draws("beta") / job.draws("gamma")) < 4.5
    days = [f"1978-01-{day}" for day in range(21, 32)]
    states = job.predict(days, per_draw=True).states
    assert days[states["I"].median.argmax()] in ("1978-01-27", "1978-01-28")
    np.testing.assert_allclose(sum(band.draws for band in states.values()), 763)
