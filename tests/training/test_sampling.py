import numpy as np
import pytest
import torch

from bnode.training.checks.environment import open_device
from bnode.training.failures import JobError
from tests.training.jobs import LINEAR_MODEL, Job, eager_positions, new_chain, ode_model, small_spec

METRICS = {"loss", "step_size", "grad_norm", "nfe", "rejected_steps"}
READINGS = {"step_seconds", "host_rss_bytes"}


def test_every_step_gets_a_row_of_metrics_whether_or_not_it_is_kept(tmp_path):
    spec = small_spec(
        model=ode_model(step_size=0.5),
        sampler={"step_size": {"type": "polynomial", "a": 0.1, "b": 0, "gamma": 1}},
        run={"burn_in": 6, "thin": 3},
    )
    metrics = Job(spec, tmp_path).run().metrics
    assert set(metrics) == METRICS | READINGS
    assert all(column.shape == (12,) and np.isfinite(column).all() for column in metrics.values())
    assert metrics["step_size"] == pytest.approx(0.1 / np.arange(1, 13))
    assert (metrics["nfe"] == 1 + 2 * 6).all()
    assert (metrics["rejected_steps"] == 0).all()
    assert all((metrics[name] > 0).all() for name in ("loss", "grad_norm", *READINGS))


def test_the_stored_draws_are_the_chains_positions_at_the_kept_steps(tmp_path):
    spec = small_spec(run={"burn_in": 3, "thin": 4})
    job = Job(spec, tmp_path).run()
    assert job.sampled.stored == job.stored
    assert job.stored.steps() == [7, 11]
    positions = eager_positions(new_chain(spec)[0], 12)
    np.testing.assert_array_equal(job.flat_draws(), positions[[6, 10]])


def test_the_seed_alone_fixes_the_draws(tmp_path):
    first, again, other = (
        Job(small_spec(run={"seed": seed}), tmp_path / name).run().flat_draws()
        for name, seed in [("first", 5), ("again", 5), ("other", 2**63 - 1)]
    )
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first[0], other[0])


def test_stopping_keeps_the_draws_so_far(tmp_path):
    job = Job(small_spec(run={"thin": 2}), tmp_path, stop_after=7).run()
    assert (job.steps_done, job.stored.steps()) == (7, [2, 4, 6])


@pytest.mark.parametrize(
    ("model", "engine"),
    [(ode_model(), "torch"), (ode_model(method="dopri8"), "torchdiffeq"), (LINEAR_MODEL, None)],
)
def test_a_job_says_which_engine_it_got(tmp_path, model, engine):
    job = Job(small_spec(model=model, run={"steps": 2}), tmp_path).run()
    assert job.setup.engine == engine
    assert engine is None or job.setup.engine_reason.startswith(f"model.layers[3]: {engine}, as ")
    assert (job.steps_done, job.warnings) == (2, [])


@pytest.mark.parametrize(("asked", "engine"), [("auto", "numba"), ("torch", "torch")])
def test_a_job_on_numbas_kernels_says_so_unless_it_asked_for_torch(tmp_path, asked, engine):
    model = ode_model(engine=asked)
    model["layers"][3]["field"] = [{"type": "dense", "units": 16, "activation": "relu"}]
    job = Job(small_spec(model=model, run={"steps": 2}), tmp_path).run()
    assert (job.setup.engine, job.steps_done) == (engine, 2)


def test_a_gpu_that_is_not_there_is_an_error_and_only_auto_falls_back(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert open_device("auto") == torch.device("cpu")
    with pytest.raises(JobError, match=r"needs a GPU.*run\.device"):
        open_device("cuda")


@pytest.mark.parametrize("name", ["cuda:2", "cuda:256"])
def test_a_gpu_beyond_the_last_is_an_error_that_names_the_last(monkeypatch, name):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with pytest.raises(JobError, match=f"no {name}; the last is cuda:1"):
        open_device(name)
