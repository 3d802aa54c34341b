"""The warm start on records that are too large for a rough fit to do."""

from dataclasses import replace

import numpy as np
import pytest

from bnode.models.dynamics.model import DynamicsModel
from bnode.tasks.dynamics.starting import starts
from bnode.tasks.dynamics.starting.warm_start import WarmStart, polish
from bnode.training.chains.pool import Threads
from tests.dynamics.gpu_models import gpu_model
from tests.dynamics.jobs import csv, example, prepare
from tests.dynamics.test_windows import driven


def test_every_fit_of_a_large_population_finds_the_peak_and_not_its_swapped_twin():
    generator, count, times = np.random.default_rng(0), 400, np.array([0.25, 1, 2, 4, 12, 24])
    own = [1.5, 2.7, 32] * np.exp([0.5, 0.25, 0.15] * generator.normal(size=(count, 3)))
    ka, clearance, volume = own.T[..., None]
    k = clearance / volume
    levels = 320 / volume * ka / (ka - k) * (np.exp(-k * times) - np.exp(-ka * times))
    table = csv(
        ID=np.arange(count).repeat(1 + len(times)),
        TIME=np.tile([0, *times], count),
        AMT=np.tile([320, *0 * times], count),
        DV=np.pad(levels + generator.normal(0, 0.5, levels.shape), ((0, 0), (1, 0))).ravel(),
    )
    resolved, measurements = prepare(table, example("theophylline.yaml"))
    model = DynamicsModel(resolved.spec, measurements)
    searches = (WarmStart(model, np.random.default_rng(seed), lambda: None) for seed in (0, 2))
    fits = [fit for search in searches for fit in search.fits()]
    assert np.ptp([fit.log_density for fit in fits]) < 1
    assert abs(model.draw(fits[0].position)[0] - 1.5) < 0.2


@pytest.fixture(scope="module")
def windowed():
    """A small neural ODE on exact data."""
    times, u, x = driven(200)
    model = {"networks": {"field": {"hidden": [4]}}}
    document = {"data": {"inputs": ["u"], "window": 25}, "model": model}
    resolved, measurements = prepare(csv(time=times, u=u, x=x), document)
    return [DynamicsModel(resolved.spec, measurements) for _ in range(2)]


def relative_error(model, position):
    model(position)
    seen = model.problem.observations
    return np.std(seen["mean"] - seen["value"]) / np.std(seen["value"])


def test_polishing_brings_a_fit_of_windows_close_to_exact_data(windowed):
    start = (model := windowed[0]).init(np.random.default_rng(0))
    assert relative_error(model, start) > 0.2
    assert relative_error(model, polish(model, start, lambda: None)) < 0.01


def test_no_chain_of_a_windowed_record_starts_where_its_fit_is_stuck(windowed, monkeypatch):
    def stuck_in_the_second(model, start, check):
        return polish(model, start, check) if model is windowed[0] else 0 * start

    monkeypatch.setattr(starts, "polish", stuck_in_the_second)
    generators = [np.random.default_rng(seed) for seed in range(2)]
    found, _ = starts.find_starts(windowed, generators, Threads(2, lambda: False))
    assert [relative_error(windowed[0], it) < 0.01 for it in found] == [True, True]


def test_a_long_record_is_learned_from_some_windows_and_then_fits_in_all(monkeypatch):
    times, u, x = driven(600)
    document = {
        "data": {"inputs": ["u"], "window": 12},
        "model": {"networks": {"field": {"hidden": [4]}}},
        "sampler": {"substeps": 1},
    }
    resolved, measurements = prepare(csv(time=times, u=u, x=x), document)
    model, batches, real = DynamicsModel(resolved.spec, measurements), [], DynamicsModel.__call__
    monkeypatch.setattr(
        DynamicsModel,
        "__call__",
        lambda it, at: batches.append(it.problem.batch) or real(it, at),
    )
    (found,), _ = starts.find_starts([model], [np.random.default_rng(0)], Threads(1, lambda: False))
    peaks = {int(np.argmax(sign * x)) // 12 for sign in (1, -1)}
    assert peaks < set(batches[0].tolist())
    batches = list(map(len, batches))
    assert batches.count(12) > 5 * batches.count(50) > 0
    assert relative_error(model, found) < 0.01


@pytest.mark.parametrize("horizon", [0.5, 2, 3.25, 7])
@pytest.mark.parametrize("name", ["population", "deep", "functions"])
def test_a_stage_has_the_density_of_a_fit_that_holds_the_rest_out(name, horizon):
    model = gpu_model(name)
    data, position = model.measurements, model.init(np.random.default_rng(0), 0.3)
    early = DynamicsModel(model.spec, replace(data, held_out=data.observations.times > horizon))
    whole, stage = model(position)[0], model.up_to(horizon)
    np.testing.assert_array_equal(np.hstack(stage(position)), np.hstack(early(position)))
    assert (stage.observations, model(position)[0]) == (early.observations, whole)
