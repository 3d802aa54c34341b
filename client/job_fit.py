"""What `bnode.fit` returns."""

import io
import warnings
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from bnode.client.api import Client
from bnode.client.documents import Document, Job
from bnode.client.frames import as_frame
from bnode.client.request_bodies import AnyPath
from bnode.posterior.export.contents import read_contents
from bnode.posterior.predict.predictions import with_index
from bnode.posterior.showing.draw_arrays import DrawArrays
from bnode.posterior.showing.results import Results

if TYPE_CHECKING:
    from pandas import DataFrame

Connect = Callable[[], AbstractContextManager[Client]]


class JobFit(Results):
    """A job that has ended. Its draws are downloaded when they are first needed."""

    def __init__(self, job: Job, report: Document, guesses: list[str], connect: Connect) -> None:
        self.id, self.spec, self.warnings = job["id"], job["spec"], list(job["warnings"])
        self.report = report
        """Its `verdict`, `scores` and `diagnostics`. They are None if it was stopped very early."""
        self.guesses = guesses
        """What was assumed in reading the data."""
        self._connect, self._draw_count = connect, job["draws"]
        self._folder = TemporaryDirectory(prefix="bnode-")

    def __repr__(self) -> str:
        summary = (self.report["verdict"] or {}).get("summary", "It has no report.")
        return f"<Job {self.id}, {self.spec['name']}: {self._draw_count} draws a chain. {summary}>"

    @property
    def draws(self) -> Mapping[str, NDArray[np.floating]]:
        names = read_contents(self._file).manifest.parameters
        return DrawArrays(names, partial(_read_array, self._file), self._folder)

    @cached_property
    def posterior(self) -> Any:
        """The draws as `bnode.posterior.load` opens them, which has `model` for a single one."""
        from bnode import posterior

        with warnings.catch_warnings(action="ignore"):  # They are in `warnings`, and in the report.
            return posterior.load(self._file)

    def predict(self, inputs: Any = None, **settings: Any) -> Any:
        """Predicts for examples or, in a dynamics job, at times. `settings` are a posterior's."""
        if self.spec.get("task") == "dynamics" or not hasattr(inputs, "columns"):
            return self.posterior.predict(inputs, **settings)
        return with_index(self.posterior.predict(as_frame(inputs), **settings), inputs)

    def metrics_frame(self) -> "DataFrame":
        """A row for each step of each chain."""
        with self._connect() as client:
            return client.metrics_frame(self.id)

    def save(self, path: AnyPath, **selection: Any) -> Path:
        """Writes the draws as the file's ending says: `.safetensors`, `.npz` or `.nc` for ArviZ."""
        with self._connect() as client:
            return client.download(self.id, path, **selection)

    def to_arviz(self, **selection: Any) -> Any:
        """ArviZ's own data structure, in memory. `selection` is as in `Client.download`."""
        import arviz

        with TemporaryDirectory(prefix="bnode-") as folder:
            path = self.save(Path(folder, "draws.nc"), **selection)
            return arviz.from_netcdf(io.BytesIO(path.read_bytes()))

    @cached_property
    def _file(self) -> Path:
        return self.save(Path(self._folder.name, "draws.safetensors"))


def _read_array(path: Path, name: str) -> NDArray[np.floating]:
    with safe_open(path, framework="numpy") as file:
        return np.asarray(file.get_tensor(name))
