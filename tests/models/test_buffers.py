"""Custom layers' buffers, and the checks that a draw holds all that its layers need."""

from copy import deepcopy

import pytest
import torch
from torch import nn

from bnode.models.network.buffers import Buffers
from bnode.tasks.network.build import first_model
from bnode.tasks.network.trial import trial_step
from bnode.training.checks.layers import TOLERANCE, disagreement, examples_of
from bnode.training.failures import JobError
from tests.custom_layers import WIDTH, Projection, RunningCentre, batch_norm, spec_with
from tests.training.jobs import BUILT_IN, small_spec, splits_for

CPU = torch.device("cpu")


def network_of(spec, chain=0):
    return first_model(spec, splits_for(spec.data), torch.device("cpu"), chain).network


class EveryKind(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("prime", torch.tensor(2**61 - 1))
        self.register_buffer("mask", torch.rand(9) < 0.5)
        self.register_buffer("phases", torch.randn(2, dtype=torch.complex64))
        self.register_buffer("rows", torch.randn(3).expand(2, 3), persistent=False)
        self.register_buffer("barrier", torch.tensor([0, -torch.inf]))
        self.register_buffer("cache", torch.empty(0))


def test_buffers_of_every_kind_come_back_exactly_from_a_flat_draw(monkeypatch):
    spec = spec_with(monkeypatch, EveryKind)
    sampled, rebuilt = network_of(spec, 0), network_of(spec, 1)
    shapes = Buffers(sampled.layers).shapes()
    flat = Buffers(sampled.layers).appended_to(torch.empty(0))
    parts = flat.split([torch.Size(shape).numel() for shape in shapes.values()])
    draw = {name: part.view(shapes[name]).numpy() for name, part in zip(shapes, parts, strict=True)}
    Buffers(rebuilt.layers).load(draw)
    torch.testing.assert_close([*rebuilt.buffers()], [*sampled.buffers()], rtol=0, atol=0)
    assert int(rebuilt.layers[2].prime) == 2**61 - 1


def test_a_network_of_built_in_layers_has_no_buffer_and_its_step_runs_no_operation_for_them():
    buffers, weights, applied = (
        Buffers(network_of(small_spec()).layers),
        torch.ones(3),
        torch.tensor(True),
    )
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        buffers.begin_step()
        buffers.end_step(applied)
        assert buffers.appended_to(weights) is weights
    assert [event.name for event in profile.events() if event.name.startswith("aten::")] == []


@pytest.mark.parametrize("module", [batch_norm, RunningCentre])
def test_a_step_that_is_not_applied_leaves_the_buffers_as_they_were(monkeypatch, module):
    buffers = Buffers((network := network_of(spec_with(monkeypatch, module))).layers)
    before = deepcopy(buffers.tensors())
    buffers.begin_step()
    network(torch.full((4, 1, 28, 28), torch.nan))
    buffers.end_step(torch.tensor(False))
    torch.testing.assert_close(buffers.tensors(), before, rtol=0, atol=0)


class Unregistered(nn.Module):
    def __init__(self):
        super().__init__()
        self.order = torch.randperm(WIDTH).tolist()

    def forward(self, values):
        return values[:, self.order]


class Growing(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros(1, WIDTH))

    def forward(self, values):
        self.seen = torch.cat([self.seen, values.detach()])
        return values


@pytest.mark.parametrize(
    ("module", "words"),
    [
        (Unregistered, r"model\.layers\[2\] has random or changing state that a draw cannot hold"),
        (Growing, r"model\.layers\[2\]\.seen changes its shape"),
    ],
)
def test_state_that_no_draw_can_hold_is_refused_before_the_first_step(monkeypatch, module, words):
    spec = spec_with(monkeypatch, module)
    with pytest.raises(JobError, match=words):
        trial_step(spec, BUILT_IN.describe(spec.data), CPU)


@pytest.mark.parametrize("module", [Projection, batch_norm, RunningCentre, nn.Dropout])
def test_state_in_buffers_passes_the_trial_step(monkeypatch, module):
    spec = spec_with(monkeypatch, module)
    assert trial_step(spec, BUILT_IN.describe(spec.data), CPU) is None


def test_the_doctor_finds_no_fault_in_a_layer_with_dropout(monkeypatch):
    spec_with(monkeypatch, nn.Dropout)
    assert disagreement(*next(examples_of("custom")), CPU) < TOLERANCE
