"""Runs a dynamics job in this process, as a worker would, so that no start-up is timed."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from bnode.data.dynamics.observations import Measurements, read_series
from bnode.data.dynamics.summary import summarise
from bnode.data.dynamics.table import Floats, SeriesTable
from bnode.posterior.predict.selected import Choice, SeriesDraws
from bnode.posterior.report.dynamics.schema import SeriesEvaluation
from bnode.posterior.stores import LocalStore
from bnode.spec.dynamics.job import SeriesSpec
from bnode.spec.dynamics.resolve import examine_series
from bnode.tasks.running import Sampled, draw_samples, run_job
from bnode.training.loop import LocalObserver

CPU = torch.device("cpu")


def prepare(document: dict[str, Any], cells: dict[str, Floats]) -> tuple[SeriesSpec, Measurements]:
    table = SeriesTable.of_numbers(cells)
    spec = examine_series(document, lambda *roles: summarise(read_series(table, *roles))).spec
    return spec, read_series(table, spec.data, spec.model)


@contextmanager
def fitted(
    document: dict[str, Any], cells: dict[str, Floats]
) -> Iterator[tuple[SeriesDraws, SeriesEvaluation]]:
    spec, measurements = prepare(document, cells)
    with tempfile.TemporaryDirectory() as folder:
        store, observer = LocalStore(Path(folder)), LocalObserver()

        def sample(spec: SeriesSpec, deadline: float) -> Sampled:
            earlier = observer.earlier
            return draw_samples(spec, measurements, CPU, store, observer, earlier, deadline)

        (stored, _, spec), report = run_job(
            spec, measurements, CPU, sample, observer, time.monotonic()
        )
        yield SeriesDraws.of_job(stored, spec.model_dump(), [], Choice()), report
