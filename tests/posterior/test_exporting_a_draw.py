"""A draw passes `torch.export`, and the program then runs without bnode."""

import subprocess
import sys

import pytest
import torch
from safetensors.torch import save_file

from bnode.posterior.predict.network.drawn_network import DrawModel
from bnode.tasks.network.build import describe_draws, first_model
from tests.training.jobs import LOGITS, ode_model, small_spec, splits_for

CONV = {"type": "conv", "channels": 2, "kernel": 3, "padding": 1, "activation": "tanh"}
BLOCK = {
    "type": "ode",
    "time_span": [1, 0],
    "field": [{"type": "group_norm", "groups": 1}, {"type": "time"}, CONV],
}
CONVOLUTIONAL = {
    "layers": [{"type": "max_pool", "size": 4}, CONV, BLOCK, {"type": "flatten"}, LOGITS]
}
SERVE = """
import sys, torch
from safetensors.torch import load_file
arrays = load_file("arrays")
torch.testing.assert_close(torch.export.load("draw.pt2").module()(arrays["x"]), arrays["y"])
assert "bnode" not in sys.modules
"""


def a_draw(model):
    spec = small_spec(model=model)
    first = first_model(spec, splits := splits_for(spec.data), torch.device("cpu"))
    draw = {name: 2 * it.detach().numpy() for name, it in first.weights.items()}
    images = torch.tensor(splits.train.inputs[:7]).float()
    return DrawModel.of_draw(spec, describe_draws(spec, splits, first), draw), images


def exported(model, images):
    return torch.export.export(model, (images[:3],), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])


@pytest.mark.parametrize(
    ("model", "tolerance"),
    [
        (CONVOLUTIONAL, 1e-4),
        (ode_model(step_size=0.4), 1e-5),
        (ode_model(method="rk4", step_size=0.5), 1e-5),
        (ode_model(method="bosh3", rtol=1e-5, atol=1e-5), 1e-3),
    ],
)
def test_the_program_gives_the_models_outputs_for_a_batch_of_any_size(model, tolerance):
    model, images = a_draw(model)
    program = exported(model, images).module()
    with torch.no_grad():
        for batch in (images, images[:1]):
            torch.testing.assert_close(program(batch), model(batch), atol=tolerance, rtol=tolerance)


def test_a_saved_program_needs_no_bnode_and_a_failed_solve_is_nan(tmp_path):
    model, images = a_draw(ode_model())
    torch.export.save(program := exported(model, images), tmp_path / "draw.pt2")
    with torch.no_grad():
        save_file({"x": images, "y": model(images)}, tmp_path / "arrays")
        images[1] = torch.nan
        assert program.module()(images).isnan().any(dim=1).tolist() == [False, True, *[False] * 5]
    subprocess.run([sys.executable, "-c", SERVE], cwd=tmp_path, check=True)
