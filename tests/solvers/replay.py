"""Records a solve's accepted steps, and replays them in float64 for autograd to differentiate."""

import copy

import torch

from bnode.solvers.control import AdaptiveController
from bnode.solvers.engines.plain import PlainEngine
from bnode.solvers.methods import TABLEAUS
from bnode.solvers.options import Options
from bnode.solvers.problem import Problem
from bnode.solvers.span import Span
from tests.solvers.fields import gradients


class RecordingController(AdaptiveController):
    def first_size(self, rate, state, slope):
        self.meshes = [[0.0] for _ in state]
        return super().first_size(rate, state, slope)

    def judge(self, start, stop, error):
        accept, size = super().judge(start, stop, error)
        for sample in (accept & (stop > start)).nonzero().flatten():
            self.meshes[sample].append(stop[sample].item())
        return accept, size


class ScriptedController:
    """Takes the steps of a mesh [batch, points], whose shorter rows repeat their end."""

    setup_calls = 0

    def __init__(self, mesh):
        self._sizes = iter(mesh.diff(dim=1, append=mesh[:, -1:]).T)

    def first_size(self, rate, state, slope):
        return next(self._sizes)

    def judge(self, start, stop, error):
        return torch.ones_like(start, dtype=torch.bool), next(self._sizes)


def solve_with(controller, field, y0, span, options):
    """The plain engine's outcome, with the initial state among its outputs."""
    outcome = PlainEngine().solve(Problem(field, y0, span, options), controller)
    return outcome._replace(ys=torch.cat([y0[None], outcome.ys]))


def record(field, y0, times, **settings):
    """The plain engine's outcome, and each sample's step ends from 0 on."""
    span, options = Span.through(times), Options(**settings)
    controller = RecordingController(span.length, options.rtol, options.atol, options.order)
    return solve_with(controller, field, y0, span, options), controller.meshes


def replay(field, y0, times, meshes, method="tsit5"):
    """The outputs and the gradients, given each sample's step ends from 0 on."""
    span = Span.through(times)
    points = max(map(len, meshes))
    rows = [mesh[:-1] + [span.length] * (points - len(mesh) + 1) for mesh in meshes]
    field = copy.deepcopy(field).to("cpu", torch.float64)
    y0 = y0.detach().to("cpu", torch.float64).requires_grad_()
    controller = ScriptedController(y0.new_tensor(rows))
    options = Options(TABLEAUS.get(method, method))
    outcome = solve_with(controller, field, y0, span, options)
    assert outcome.accepted_steps.tolist() == [len(mesh) - 1 for mesh in meshes]
    return outcome.ys, *gradients(outcome.ys, y0, field)
