"""Holds the compiled kernels of dynamics jobs against the plain PyTorch model, for the doctor."""

import numpy as np
import torch

from bnode.data.dynamics.observations import read_series
from bnode.data.dynamics.summary import summarise
from bnode.data.dynamics.table import SeriesTable
from bnode.models.dynamics.model import DynamicsModel
from bnode.models.dynamics.plain import PlainModel
from bnode.spec.dynamics.resolve import examine_series

TOLERANCE = 1e-4
RECORD = {"ID": [1, 1, 2, 2], "TIME": [0, 1, 0, 0.5], "AMT": [2, 0, 3, 0], "DV": [0, 0.9, 0, 2]}
# By the name of what it tries: a method, a rate, and the networks that the rate calls.
CASES = {
    "native Tsit5": ("tsit5", "-k * x", {}),
    "interpreted Tsit5": ("tsit5", "f(x) / 9 - k * x", {"f": {"hidden": [3]}}),
    "Rodas5P": ("rodas5p", "-k * x^2", {}),
}


def disagreement(case: str) -> float:
    """The relative error of a small population's gradient, with a dose whose lag is inferred."""
    method, rate, networks = CASES[case]
    model = {
        "states": {"x": {"rate": rate, "dosing": {"lag": "k / 9"}}},
        "parameters": {"k": {"type": "lognormal", "varies": {"type": "lognormal"}}},
        "networks": networks,
        "solver": {"method": method, "rtol": 1e-7},
    }
    document = {
        "task": "dynamics",
        "data": {"dataset": case, "observe": {"x": "DV"}},
        "model": model,
    }
    table = SeriesTable.of_numbers({name: np.array(it, float) for name, it in RECORD.items()})
    spec = examine_series(document, lambda *roles: summarise(read_series(table, *roles))).spec
    found = read_series(table, spec.data, spec.model)
    compiled, plain = DynamicsModel(spec, found), PlainModel(spec, found.series, found.fitted)
    position = np.random.default_rng(0).normal(0, 0.3, compiled.layout.size)
    tracked = torch.tensor(position, requires_grad=True)
    (expected,) = torch.autograd.grad(plain.log_density(tracked), tracked)
    return float(abs(compiled(position)[1] - expected.numpy()).max() / expected.abs().max())
