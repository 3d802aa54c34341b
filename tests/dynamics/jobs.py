"""Small dynamics jobs, run without a server."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from bnode.client.spec_file import read_spec
from bnode.data.dynamics.observations import read_series
from bnode.data.dynamics.summary import describe_series
from bnode.data.dynamics.table import open_table
from bnode.posterior.predict.dynamics.forecast import predict
from bnode.posterior.predict.dynamics.request import ForecastRequest, as_document
from bnode.posterior.predict.selected import Choice, SeriesDraws
from bnode.spec.document import merge
from bnode.spec.dynamics.resolve import examine_series
from bnode.spec.section import SpecError
from tests.data.uploading import Uploaded
from tests.training.jobs import Job, final_report

CPU = torch.device("cpu")
EXAMPLES = Path(__file__).parents[2] / "examples"
FAULTS = Path(__file__).parents[1] / "faults"
SHORT = {"data": {"dataset": "mine"}, "sampler": {"chains": 2}, "run": {"steps": 400}}


def fault(name, changes=None):
    document = merge(read_spec(str(FAULTS / f"{name}.yaml")), merge(SHORT, changes or {}))
    return (FAULTS / f"{name}.csv").read_bytes(), document


def normal(loc=0, scale=1, **bounds):
    return {"type": "normal", "loc": loc, "scale": scale, **bounds}


def lognormal(loc=0, scale=1, **keys):
    return {"type": "lognormal", "loc": loc, "scale": scale, **keys}


def assert_gradient_matches(model, position, step=1e-5, tolerance=1e-5):
    """Against central differences."""
    density, gradient = model(position)
    assert np.isfinite(density), model.failure()
    moves = step * np.eye(len(position))
    slopes = [(model(position + it)[0] - model(position - it)[0]) / (2 * step) for it in moves]
    np.testing.assert_allclose(gradient, slopes, tolerance, tolerance * abs(gradient).max())


def csv(**columns):
    rows = zip(*columns.values(), strict=True)
    return "\n".join([",".join(columns), *(",".join(map(str, row)) for row in rows)]).encode()


def example(name, **changes):
    return merge(read_spec(str(EXAMPLES / name)), merge({"data": {"dataset": "mine"}}, changes))


TIMES = np.arange(12) / 2
DECAY_TABLE = csv(
    time=TIMES, x=5 * np.exp(-0.6 * TIMES) + np.random.default_rng(0).normal(0, 0.1, 12)
)
DECAY = {"model": {"states": {"x": {"rate": "-k * x"}}, "parameters": {"k": normal(lower=0)}}}


def prepare(table, document):
    """The resolved job and its measurements."""
    upload = Uploaded(table)
    document = merge({"task": "dynamics", "data": {"dataset": "mine"}}, document)
    resolved = examine_series(document, partial(describe_series, upload.catalog))
    data, model = resolved.spec.data, resolved.spec.model
    return resolved, read_series(open_table(upload.catalog, data.dataset), data, model)


def refusal(table, document):
    with pytest.raises(SpecError) as caught:
        prepare(table, document)
    return str(caught.value)


class SeriesJob(Job):
    def __init__(self, table, document, folder, stop_after=float("inf")):
        resolved, self.measurements = prepare(table, document)
        super().__init__(resolved.spec, folder, stop_after=stop_after, splits=self.measurements)

    def run(self):
        """Called again, it goes on from the last checkpoint."""
        sampled = super().run().sampled
        self.report = sampled and final_report(sampled, self.splits, self)
        return self

    def started(self, setup):
        self.setup, self.spec = setup, setup.spec

    def draws(self, name):
        return np.array([draw[name] for draw in self.stored.read(range(self.stored.count))], float)

    def predict(self, times=None, level=0.9, per_draw=False, **question):
        draws = SeriesDraws.of_job(self.stored, self.spec.model_dump(), self.warnings, Choice())
        return predict(
            draws, ForecastRequest.read(as_document({"times": times} | question)), level, per_draw
        )

    @property
    def findings(self):
        return {finding.code: finding for finding in self.report.verdict.findings}
