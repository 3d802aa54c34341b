import numpy as np
import pytest
import torch

from bnode.posterior.predict.network.drawn_network import DrawnNetwork
from bnode.solvers import StepLimitError
from tests.devices import ON_EACH_DEVICE
from tests.training.jobs import Job, ode_model, small_spec


@pytest.fixture
def job(tmp_path):
    return Job(small_spec(model=ode_model(max_steps=10), run={"steps": 3}), tmp_path).run()


def given(job, device):
    drawn = DrawnNetwork.of_job(job.spec, job.setup.manifest, torch.device(device))
    return drawn, list(job.stored.read(range(3))), job.splits.train.inputs[:70]


@ON_EACH_DEVICE
def test_draws_taken_ahead_give_the_forecasts_of_one_at_a_time(job, device):
    drawn, draws, inputs = given(job, device)
    ahead = [each.probabilities for each in drawn.forecasts(draws, inputs)]
    np.testing.assert_array_equal(ahead, [drawn.forecast(d, inputs).probabilities for d in draws])
    assert not np.array_equal(ahead[0], ahead[1])
    assert list(drawn.forecasts([], inputs)) == []


@ON_EACH_DEVICE
@pytest.mark.parametrize("spoilt", [0, 2])
def test_a_solve_that_fails_in_any_draw_raises_its_own_error(job, device, spoilt):
    drawn, draws, inputs = given(job, device)
    draws[spoilt] = draws[spoilt] | {"layers.3.field.0.weight": -1e4 * np.eye(16, dtype="float32")}
    with pytest.raises(StepLimitError, match=r"model\.layers\[3\]"):
        list(drawn.forecasts(draws, inputs))


@ON_EACH_DEVICE
def test_a_later_block_on_another_engine_is_not_blamed_for_a_failed_solve(tmp_path, device):
    *before, block, head = ode_model(max_steps=10)["layers"]
    model = {"layers": [*before, block, block | {"solver": {"engine": "torch"}}, head]}
    job = Job(small_spec(model=model, run={"steps": 3}), tmp_path).run()
    drawn, (draw, *_), inputs = given(job, device)
    draw = draw | {"layers.3.field.0.weight": -1e4 * np.eye(16, dtype="float32")}
    with pytest.raises(StepLimitError, match=r"model\.layers\[3\]"):
        list(drawn.forecasts([draw], inputs))
