import math

import numpy as np
import pytest
import torch

from bnode.data.arrays import Examples
from bnode.samplers import FlatWeights
from bnode.training.randomness import BatchOrder
from tests.training.jobs import LINEAR_MODEL, eager_positions, new_chain, small_spec, splits_for

STEP_SIZE, PRIOR_SCALE = 0.01, 0.1


def first_step(spec):
    """The start, the batch's mean loss and its gradient, the noise, and where the chain went."""
    chain, _ = new_chain(spec)
    start, train = chain.positions[0].clone(), splits_for(spec.data).train
    batch = train.take(BatchOrder(len(train.labels), spec.data.batch_size, spec.run.seed).batch(1))
    _, twin = new_chain(spec)
    logits = twin(torch.from_numpy(batch.inputs))
    loss = -logits.log_softmax(dim=1)[range(len(logits)), batch.labels].mean()
    noise = torch.randn(len(start), generator=chain.chains[0].generator.clone_state())
    chain.begin_round(range(1, 2))
    chain.step()
    assert chain.end_round()["loss"][0] == pytest.approx([loss.item()])
    return start, FlatWeights(twin).gradient(loss), noise, chain.positions[0]


@pytest.mark.parametrize(("batch_size", "temperature"), [(8, 1.0), (64, 0.25)])
def test_a_jobs_step_scales_prior_and_noise_by_the_training_split(batch_size, temperature):
    spec = small_spec(
        data={"batch_size": batch_size},
        prior={"scale": PRIOR_SCALE},
        sampler={"step_size": STEP_SIZE, "temperature": temperature},
    )
    start, loss_gradient, noise, end = first_step(spec)
    examples = 1437 - 144
    drift = -STEP_SIZE * (loss_gradient + start / PRIOR_SCALE**2 / examples)
    spread = math.sqrt(2 * STEP_SIZE * temperature / examples)
    torch.testing.assert_close(end - start, drift + spread * noise, rtol=0, atol=2e-7)


def test_a_legacy_job_steps_by_the_scripts_rule_and_ignores_the_prior():
    spec = small_spec(prior={"scale": PRIOR_SCALE}, sampler={"type": "sgld_legacy"})
    start, loss_gradient, noise, end = first_step(spec)
    size = 0.05 * 1.5**-0.5
    torch.testing.assert_close(end - start, -size / 2 * loss_gradient + size * noise)


@pytest.mark.parametrize("with_prior", [False, True])
def test_sgd_is_plain_unless_it_is_asked_to_follow_the_prior(with_prior):
    sampler = {"type": "sgd", "step_size": STEP_SIZE, "with_prior": with_prior}
    start, loss_gradient, _, end = first_step(
        small_spec(prior={"scale": PRIOR_SCALE}, sampler=sampler)
    )
    decay = with_prior * start / PRIOR_SCALE**2 / (1437 - 144)
    torch.testing.assert_close(end - start, -STEP_SIZE * (loss_gradient + decay), rtol=0, atol=2e-7)


@pytest.mark.parametrize("temperature", [1.0, 0.25])
def test_weights_that_the_data_says_nothing_of_settle_into_the_tempered_prior(temperature):
    spec = small_spec(
        data={"batch_size": 4, "scale": "none"},
        model={"layers": LINEAR_MODEL["layers"][1:]},
        prior={"scale": PRIOR_SCALE},
        sampler={"step_size": 0.004, "temperature": temperature},
    )
    blank = Examples(np.zeros((20, 1, 28, 28), np.uint8), np.arange(20) % 10)
    weights = eager_positions(new_chain(spec, train=blank)[0], 300)[-1, :-10]
    variance = temperature * PRIOR_SCALE**2
    assert abs(weights.mean()) < 4 * math.sqrt(variance / len(weights))
    assert weights.var() == pytest.approx(variance, rel=4 * math.sqrt(2 / len(weights)))


def test_a_round_of_many_steps_equals_as_many_rounds_of_one():
    spec = small_spec(sampler={"step_size": {"type": "cosine", "initial": 0.1}})
    chain, _ = new_chain(spec)
    chain.begin_round(range(1, 7))
    for _ in range(6):
        chain.step()
    assert chain.end_round()["loss"].shape == (1, 6)
    np.testing.assert_array_equal(chain.positions[0], eager_positions(new_chain(spec)[0], 6)[-1])


def test_a_non_finite_gradient_freezes_the_rest_of_its_round():
    spec = small_spec()
    chain, network = new_chain(spec)
    factors = iter([1, 1, math.nan, 1, 1])
    network.layers[-1].bias.register_hook(lambda gradient: gradient * next(factors))
    chain.begin_round(range(1, 6))
    for _ in range(5):
        chain.step()
    assert chain.end_round()["loss"].shape == (1, 2)
    np.testing.assert_array_equal(chain.positions[0], eager_positions(new_chain(spec)[0], 2)[-1])


def test_each_epoch_visits_examples_once_in_an_order_fixed_by_the_seed():
    order = BatchOrder(examples=22, batch_size=5, seed=3)
    first, second = (np.concatenate([order.batch(at + i) for i in range(4)]) for at in (1, 5))
    assert len(set(first)) == len(set(second)) == 20
    assert first.tolist() != second.tolist()
    assert order.batch(2).tolist() == first[5:10].tolist()
