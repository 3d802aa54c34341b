"""ODE blocks whose field holds a custom layer."""

import pytest

from bnode.training.failures import JobError
from tests.devices import ON_EACH_DEVICE
from tests.training.jobs import LOGITS, POOLED
from tests.training.test_trial import register, try_model

CUSTOM = {"type": "broken"}


def model(field, **solver):
    return {"layers": [*POOLED, {"type": "ode", "field": field, "solver": solver}, LOGITS]}


def centre_the_batch(module, values):
    return module.weight * (values - values.mean(dim=0))


@ON_EACH_DEVICE
@pytest.mark.parametrize("layer", [CUSTOM, {"type": "residual", "layers": [CUSTOM]}])
def test_a_field_that_mixes_examples_is_refused_before_any_data_is_read(monkeypatch, layer, device):
    register(monkeypatch, centre_the_batch)
    with pytest.raises(JobError, match=r"model\.layers\[2\]\.field mixes the examples.*dopri5"):
        try_model(model([layer]), device)
    try_model(model([layer], method="dopri5"), device)


@ON_EACH_DEVICE
def test_a_field_that_keeps_examples_apart_is_accepted(monkeypatch, device):
    batches = []
    register(monkeypatch, lambda module, values: batches.append(values) or module.weight * values)
    try_model(model([{"type": "dropout", "rate": 0.5}, CUSTOM]), device)
    assert batches
