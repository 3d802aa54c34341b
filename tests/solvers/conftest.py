from dataclasses import dataclass

import pytest

from bnode.solvers import solve
from tests.solvers.fields import GPU


@dataclass(frozen=True)
class Engine:
    """Calls `solve` on one engine, and hides which device that needs."""

    name: str
    device: str

    def __call__(self, field, y0, times, **options):
        if self.name == "torchdiffeq":
            options["method"] = "rk4" if "step_size" in options else "dopri5"
        options["engine"] = self.name
        solution = solve(field.to(self.device), y0.to(self.device), times, **options)
        assert solution.engine == self.name
        return solution


PER_SAMPLE_ENGINES = [
    pytest.param(Engine("torch", "cpu"), id="torch"),
    pytest.param(Engine("fused", GPU), id="fused", marks=pytest.mark.gpu),
]


@pytest.fixture(
    params=[*PER_SAMPLE_ENGINES, pytest.param(Engine("torchdiffeq", "cpu"), id="torchdiffeq")]
)
def engine(request):
    return request.param


@pytest.fixture(params=PER_SAMPLE_ENGINES)
def per_sample_engine(request):
    return request.param
