import re
from dataclasses import replace

import pytest

from bnode.models.network.network import Network
from bnode.posterior.predict.network import drawn_network
from bnode.tasks.network import report as evaluation
from tests.training.jobs import LINEAR_MODEL, Job, evaluate, small_spec


def test_a_stopped_job_is_not_scored(tmp_path):
    assert evaluate(Job(small_spec(run={"thin": 2}), tmp_path, stop_after=7).run()) is None


def test_a_job_stopped_before_its_first_draw_has_no_scores(tmp_path):
    job = Job(small_spec(run={"burn_in": 6}), tmp_path, stop_after=2).run()
    assert job.stored.count == 0
    assert job.sampled is None


def test_a_chain_learns_the_digits(tmp_path):
    spec = small_spec(sampler={"step_size": 0.1}, run={"steps": 300, "burn_in": 200, "thin": 20})
    scores = evaluate(job := Job(spec, tmp_path).run()).scores
    assert job.warnings == []
    assert {name: part.examples for name, part in scores.items()} == {
        "validation": 144,
        "test": 360,
    }
    assert scores["validation"].accuracy > 0.8


def test_draws_that_predict_worse_than_a_blind_guess_are_warned_of(tmp_path):
    job = Job(
        small_spec(model=LINEAR_MODEL, sampler={"step_size": 50}, run={"thin": 6}), tmp_path
    ).run()
    evaluate(job)
    assert any(re.search("than a constant: NLL is .* against 2.3", it) for it in job.warnings)


# The widest layer holds four copies of an image in float32. Four training batches always fit.
@pytest.mark.parametrize(("room_bytes", "batch"), [(0, 64), (100 * 16 * 784, 100)])
def test_scoring_runs_in_batches_on_evenly_spaced_draws(tmp_path, monkeypatch, room_bytes, batch):
    job, sizes, prepare = Job(small_spec(), tmp_path).run(), [], Network.prepare
    budget = replace(evaluation.FINAL, draws=5, quantities=20)
    monkeypatch.setattr(evaluation, "FINAL", budget)
    monkeypatch.setattr(drawn_network, "CPU_BATCH_BYTES", room_bytes)
    monkeypatch.setattr(
        Network, "prepare", lambda n, x, g: sizes.append(len(x)) or prepare(n, x, g)
    )
    result = evaluate(job)
    assert (result.draws, result.thin) == (4, 3)
    scoring, tracing, tolerance, single_draws = 144 + 360, 12 * 20, 2 * 10, (4 + 1) * 200
    assert (sum(sizes), max(sizes)) == (4 * (scoring + tolerance) + tracing + single_draws, batch)
