"""Importance sampling of examples: less noise in a gradient that is still the right one."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.posteriors.fitting import Table, fit
from bnode.spec.document import merge
from bnode.spec.network.resolve import resolve
from bnode.spec.network.tuning import scoring_steps
from bnode.training.randomness import BatchOrder
from bnode.training.tuning.survey import Survey
from tests.devices import ON_EACH_DEVICE
from tests.training.jobs import BUILT_IN, LINEAR_MODEL, Job, eager_positions, new_chain, small_spec

WEIGHTED = {
    "data": {"importance_sampling": True, "batch_size": 128},
    "model": LINEAR_MODEL,
    "prior": {"scale": 1.0},
    "sampler": {"type": "sghmc", "step_size": 0.05, "chains": 2},
    "run": {"steps": 260, "burn_in": 240, "thin": 1},
}


@given(st.integers(0, 10**6), st.integers(1, 10**4))
def test_the_examples_are_scored_within_burn_in_and_before_any_tuning(burn_in, epoch):
    steps = scoring_steps(burn_in, epoch)
    assert 1 <= len(steps) <= 24
    assert burn_in // 4 <= steps[0] <= steps[-1] == int(0.75 * burn_in)


def test_an_epoch_lists_each_example_as_often_as_it_is_told():
    order, repeats = BatchOrder(examples=4, batch_size=2, seed=0), np.array([1, 4, 2, 1])
    order.repeat(repeats)
    assert np.bincount([*np.ravel([order.batch(step) for step in range(5, 9)])]).tolist() == [
        *repeats
    ]


@ON_EACH_DEVICE
def test_the_gradient_of_an_epoch_is_the_datas_and_that_of_a_batch_is_less_noisy(device):
    group, _ = new_chain(small_spec(**WEIGHTED), device)
    eager_positions(group, 200)
    chain = group.chains[0]
    probe, position, weights = chain.probe, chain.model.position, chain.importance.weights.cpu()
    everything = np.arange(probe.examples)
    whole = probe.gradient(position, everything, 0)
    epoch = probe.gradient(position, everything.repeat(probe.repeats), 0, weights)
    assert probe.repeats.max() > 5
    torch.testing.assert_close(epoch, whole, atol=1e-6, rtol=1e-4)

    def noise():
        survey = Survey(probe, position, 0, 0)
        return survey.worst_direction(torch.ones_like(position), None, 64).gradient_variance

    weighted, probe.repeats = noise(), None
    assert weighted < 0.7 * noise()


def test_a_logistic_regression_has_the_posterior_that_nuts_finds():
    random = np.random.default_rng(0)
    x = random.normal(size=(2000, 2))
    table = Table(x, (random.logistic(size=2000) < 4 * x[:, 0] - 2 * x[:, 1] - 3).astype(int))
    job = {"model": {"layers": [{"type": "dense", "units": 1}]}, "prior": {"scale": 5.0}}
    exact = fit(job | {"sampler": {"type": "nuts"}, "run": {"steps": 700, "burn_in": 200}}, table)
    weighted = {
        "data": {"importance_sampling": True},
        "sampler": {"type": "sghmc", "step_size": 0.1, "friction": 0.05},
        "run": {"steps": 6000, "burn_in": 1000, "thin": 5},
    }
    ours, theirs = (it.draws.reshape(-1, 3) for it in (fit(job | weighted, table), exact))
    assert np.abs((ours.mean(axis=0) - theirs.mean(axis=0)) / theirs.std(axis=0)).max() < 0.4
    assert ours.std(axis=0) / theirs.std(axis=0) == pytest.approx([1, 1, 1], abs=0.2)


@ON_EACH_DEVICE
@pytest.mark.parametrize(("stop_after", "stream"), [(100, False), (180, True), (200, False)])
def test_a_job_resumes_to_the_same_draws(tmp_path, device, stop_after, stream):
    spec = small_spec(**WEIGHTED)
    whole = Job(spec, tmp_path / "whole", device)
    whole.run()
    spec = spec.model_copy(update={"data": spec.data.model_copy(update={"stream": stream})})
    broken = Job(spec, tmp_path / "broken", device, stop_after)
    broken.run()
    broken.stop_after = np.inf
    broken.run()
    np.testing.assert_array_equal(broken.flat_draws(1), whole.flat_draws(1))


@pytest.mark.parametrize(
    ("changes", "chosen"),
    [
        ({}, True),
        ({"data": {"importance_sampling": False}}, False),
        ({"sampler": {"step_size": 0.01}}, False),
        ({"run": {"burn_in": 60}}, False),
        ({"model": LINEAR_MODEL}, False),
    ],
)
def test_it_is_chosen_for_a_tuned_classifier_on_plain_batches(changes, chosen):
    job = {"preset": "digits-sgld", "sampler": {"type": "sghmc"}, "run": {"burn_in": 200}}
    spec = resolve(merge(job, changes), BUILT_IN.describe)
    assert spec.data.importance_sampling is chosen
    assert resolve(spec.model_dump(mode="json"), BUILT_IN.describe) == spec
