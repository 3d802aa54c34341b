"""Modules as people write them, and data for them."""

import warnings

import torch
from torch import nn

import bnode

SHORT = {"steps": 60, "burn_in": 30, "thin": 10}
FIXED_STEP = {"type": "sghmc", "step_size": 0.01, "chains": 2}


def seeded(build, seed=0):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return build()


def blobs(count=300, seed=0):
    """Three classes that a line can nearly tell apart."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(count) % 3
    return 4 * torch.eye(3, 4)[labels] + torch.randn(count, 4, generator=generator), labels


def sample_briefly(module, data, **options):
    """Too few steps to converge, so the warning of that is expected."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*findings say more")
        defaults = {"sampler": FIXED_STEP, "run": SHORT, "progress": False}
        return bnode.sample(module, data, **defaults | options)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Tanh())
        self.out = nn.Linear(8, 3)

    def forward(self, inputs):
        return self.out(self.body(inputs))


class Field(nn.Module):
    """It takes the time as an input, and counts its evaluations."""

    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 4))
        self.calls = 0

    def forward(self, t, state):
        self.calls += 1
        return self.net(torch.cat([t.expand(len(state), 1), state], dim=1))


class OdeNet(nn.Module):
    def __init__(self, odeint):
        super().__init__()
        self.odeint, self.field, self.out = odeint, Field(), nn.Linear(4, 3)
        self.times = torch.tensor([0.0, 1.0])

    def forward(self, inputs):
        self.times = self.times.to(inputs)
        return self.out(self.odeint(self.field, inputs, self.times, rtol=1e-3, atol=1e-3)[-1])
