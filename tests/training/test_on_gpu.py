import numpy as np
import pytest
import torch

from bnode.posterior import load
from bnode.posterior.stores import LocalStore
from bnode.solvers.engines.fused import engine as fused
from bnode.spec.network.presets import ODENET_MODEL, REFERENCE_MODEL
from bnode.training.chains import feeds as feed
from bnode.training.chains import graph
from bnode.training.chains import launchers as launcher
from bnode.training.chains.launchers import GraphLauncher
from bnode.training.failures import JobError
from bnode.training.monitoring.meter import CudaMeter
from bnode.training.writing.pending import PendingShards
from bnode.training.writing.writer import DrawWriter
from tests.training.jobs import (
    LINEAR_MODEL,
    LOGITS,
    UNSTABLE,
    UNSTABLE_SIZE,
    Job,
    eager_positions,
    evaluate,
    limit_shards,
    new_chain,
    ode_model,
    small_spec,
)

pytestmark = pytest.mark.gpu


@pytest.fixture
def captures(monkeypatch):
    """Grows by one for each graph that is captured."""
    made, capture = [], GraphLauncher._capture
    monkeypatch.setattr(GraphLauncher, "_capture", lambda self: made.append(1) or capture(self))
    return made


def assert_draws_are_those_of_eager_steps(job, chain=0):
    positions = eager_positions(new_chain(job.setup.spec, "cuda")[0], job.steps_done, chain)
    kept = [step for step in job.spec.kept_steps if step <= job.steps_done]
    assert job.stored.steps() == kept
    # One step's noise is near 1e-2, so a lost, repeated or reseeded step lies far outside this.
    np.testing.assert_allclose(job.flat_draws(chain), positions[np.array(kept) - 1], 1e-5, 1e-5)


@pytest.mark.parametrize("model", [ode_model(), REFERENCE_MODEL], ids=["small", "reference"])
def test_replaying_the_graph_gives_the_chain_of_eager_steps(tmp_path, captures, model):
    sampler = {"step_size": {"type": "cosine", "initial": 0.02}}
    job = Job(small_spec(model=model, sampler=sampler, run={"steps": 40}), tmp_path, "cuda").run()
    assert (job.setup.engine, len(captures), job.steps_done) == ("fused", 1, 40)
    assert_draws_are_those_of_eager_steps(job)


def test_draws_through_small_shards_are_the_chains_positions(tmp_path, monkeypatch):
    spec = small_spec(run={"steps": 200, "burn_in": 5, "thin": 2})
    limit_shards(monkeypatch, spec, draws=3)
    assert_draws_are_those_of_eager_steps(Job(spec, tmp_path, "cuda").run())


def test_a_replayed_round_never_waits_for_the_device(tmp_path):
    spec = small_spec(model=REFERENCE_MODEL, run={"steps": 1})
    manifest = Job(spec, tmp_path / "first", "cuda").run().setup.manifest
    chain, _ = new_chain(spec, "cuda")
    graphed = GraphLauncher(chain)
    chain.begin_round(range(1, 2))
    graphed.launch()
    graphed.settle(chain.end_round()["loss"].size)
    pending = PendingShards(LocalStore(tmp_path), manifest, lambda *_: None)
    writer = DrawWriter(pending, manifest, chain.device, draws=8)
    meter = CudaMeter(graphed.hidden_bytes, lambda message: None)

    chain.begin_round(range(2, 10))
    torch.cuda.set_sync_debug_mode("error")
    try:
        for step in range(2, 10):
            graphed.launch()
            writer.stage(step, chain.positions)
            meter.read()
        writer.release(9)
    finally:
        torch.cuda.set_sync_debug_mode("default")
        writer.close()
    assert chain.end_round()["loss"].size == 8


def test_gpu_memory_is_read_at_every_step_and_stays_flat(tmp_path):
    sampler, run = {"step_size": 0.002}, {"steps": 300}
    job = Job(small_spec(model=REFERENCE_MODEL, sampler=sampler, run=run), tmp_path, "cuda").run()
    metrics = job.metrics
    assert all(len(column) == 300 for column in metrics.values())
    allocated, peak = metrics["gpu_allocated_bytes"], metrics["gpu_peak_bytes"]
    assert allocated[10] > 0
    assert (allocated[10:] <= allocated[10]).all()
    assert (allocated < peak).all()
    assert (peak <= metrics["gpu_reserved_bytes"]).all()
    assert (metrics["step_seconds"] > 0).all()
    unlisted = any("gpu_process_bytes" in warning for warning in job.warnings)
    assert unlisted or (metrics["gpu_process_bytes"] >= allocated).all()


def test_a_tape_that_overflows_under_the_graph_loses_no_step(tmp_path, monkeypatch, captures):
    # Hot noise makes the field ever faster, so that later solves outgrow the first step's tape.
    monkeypatch.setattr(fused, "FIRST_TAPE_STEPS", 1)
    spec = small_spec(sampler={"temperature": 2000}, prior={"scale": 10}, run={"steps": 80})
    job = Job(spec, tmp_path, "cuda").run()
    assert len(captures) > 1
    assert all(len(column) == 80 for column in job.metrics.values())
    assert_draws_are_those_of_eager_steps(job)


@pytest.mark.parametrize(
    ("model", "symptom"),
    [
        (LINEAR_MODEL, "exploded|not finite"),
        (ode_model(max_steps=20), r"solve in model\.layers\[3\]"),
    ],
    ids=["gradient", "solve"],
)
def test_divergence_under_the_graph_is_named_and_not_applied(tmp_path, captures, model, symptom):
    spec = small_spec(model=model, sampler={"step_size": 1e5}, run={"steps": 100})
    job = Job(spec, tmp_path, "cuda")
    with pytest.raises(JobError, match=f"diverged.*({symptom})") as caught:
        job.run()
    assert captures
    assert f"at step {job.steps_done + 1}," in str(caught.value)
    assert (len(job.divergences), job.shards) == (3, [])


def test_a_divergence_under_the_graph_is_recovered_from_as_it_is_eagerly(tmp_path, monkeypatch):
    sampler = {"step_size": UNSTABLE_SIZE, "chains": 2}
    spec = small_spec(**UNSTABLE, sampler=sampler, run={"steps": 200})
    graphed = Job(spec, tmp_path / "graphed", "cuda").run()
    monkeypatch.setattr(graph, "GraphLauncher", launcher.EagerLauncher)
    eager = Job(spec, tmp_path / "eager", "cuda").run()
    assert graphed.divergences == eager.divergences != []
    np.testing.assert_allclose(graphed.flat_draws(1), eager.flat_draws(1), 1e-5, 1e-5)


@pytest.mark.parametrize("name", ["sgld", "psgld", "sghmc", "sgnht", "baoa"])
def test_each_sampler_runs_several_chains_from_one_graph(tmp_path, captures, name):
    sampler = {"type": name, "step_size": 0.002, "chains": 3}
    job = Job(small_spec(sampler=sampler, run={"steps": 80}), tmp_path, "cuda").run()
    assert len(captures) == 1
    for chain in (0, 2):
        assert_draws_are_those_of_eager_steps(job, chain)


def test_each_phase_of_a_tuned_job_gets_its_own_graph(tmp_path, captures):
    schedule = {"type": "cyclical", "cycles": 2, "quiet": True}
    sampler = {"type": "sghmc", "step_size": schedule, "warm_start": {"steps": 10}}
    spec = small_spec(sampler=sampler, run={"steps": 70, "burn_in": 10})
    job = Job(spec, tmp_path, "cuda").run()
    assert len(captures) == 5
    assert_draws_are_those_of_eager_steps(job)


CONV_FIELD = [{"type": "time"}, {"type": "conv", "channels": 4, "kernel": 3, "padding": 1}]
NOISY_FIELD = [{"type": "group_norm", "groups": 2}, {"type": "dropout", "rate": 0.2}, *CONV_FIELD]


def conv_ode_model(field, **solver):
    stem = {"type": "conv", "channels": 4, "kernel": 4, "stride": 4}
    block = {"type": "ode", "field": field, "solver": solver}
    return {"layers": [stem, block, {"type": "flatten"}, LOGITS]}


@pytest.mark.parametrize(
    "changes",
    [
        {"model": ode_model(depth=5)},
        {"model": ode_model(method="dopri5")},
        {"model": conv_ode_model(CONV_FIELD, step_size=0.5)},
        {"model": conv_ode_model(NOISY_FIELD), "data": {"augment": {"shift": 2, "flip": True}}},
        {"model": ODENET_MODEL, "run": {"evaluate_every": 5}},
        {"data": {"stream": True}, "sampler": {"type": "adam"}},
        {
            "prior": {"type": "student_t", "degrees_of_freedom": 3},
            "sampler": {"type": "sgd", "step_size": 0.1, "with_prior": True},
        },
    ],
    ids=["deep", "dopri5", "fixed-steps", "dropout-and-shifts", "odenet", "streamed-adam", "sgd"],
)
def test_other_fields_feeds_and_samplers_run_from_a_graph_too(tmp_path, captures, changes):
    job = Job(small_spec(**changes), tmp_path, "cuda").run()
    assert 1 <= len(captures) <= 4
    assert not any("graph" in warning for warning in job.warnings)
    assert_draws_are_those_of_eager_steps(job)


def test_a_fused_convolutional_field_resumes_exactly_in_flat_memory(tmp_path):
    spec = small_spec(model=ODENET_MODEL, run={"steps": 60, "thin": 10, "deterministic": True})
    whole = Job(spec, tmp_path / "whole", "cuda").run()
    assert whole.setup.engine == "fused"
    assert np.ptp(whole.metrics["gpu_allocated_bytes"][5:]) == 0
    stopped = Job(spec, tmp_path / "parts", "cuda", stop_after=1).run()
    assert stopped.steps_done < 60
    stopped.stop_after = float("inf")
    np.testing.assert_array_equal(stopped.run().flat_draws(), whole.flat_draws())


def test_an_unrolled_solve_grows_and_shrinks_and_loses_no_step(tmp_path, monkeypatch):
    lengths, capture = [], GraphLauncher._capture

    def noting_length(self):
        lengths.append(self._unrolled[0].unrolled_steps)
        return capture(self)

    monkeypatch.setattr(GraphLauncher, "_capture", noting_length)
    monkeypatch.setattr(launcher, "REVIEW_STEPS", 1)
    monkeypatch.setattr(feed.ResidentFeed, "max_round_steps", 2)
    spec = small_spec(
        data={"batch_size": 1},
        model=ode_model(engine="torch"),
        sampler={"temperature": 2000},
        prior={"scale": 10},
        run={"steps": 60},
    )
    job = Job(spec, tmp_path, "cuda").run()
    assert np.diff(lengths).min() < 0 < np.diff(lengths).max()
    assert_draws_are_those_of_eager_steps(job)


@pytest.mark.parametrize(
    "solver", [{"method": "dopri5", "engine": "torchdiffeq"}, {"checkpoint": True}], ids=str
)
def test_a_solver_that_no_graph_can_hold_runs_eagerly_with_a_warning(tmp_path, captures, solver):
    job = Job(small_spec(model=ode_model(**solver), run={"steps": 3}), tmp_path, "cuda").run()
    assert captures == []
    assert any("graph, as model.layers[3]" in warning for warning in job.warnings)
    assert_draws_are_those_of_eager_steps(job)


def test_scores_from_the_gpu_are_reproduced_on_a_cpu(tmp_path):
    spec = small_spec(model=ode_model(engine="fused"), run={"steps": 200, "thin": 50})
    job = Job(spec, tmp_path, "cuda").run()
    scores = evaluate(job, "cuda").scores["validation"]
    inputs, labels = job.splits.held_out["validation"]
    probabilities = load(job.download(tmp_path / "posterior")).predict(inputs).probabilities
    assert -np.log(probabilities[range(144), labels]).mean() == pytest.approx(scores.nll, rel=2e-3)
