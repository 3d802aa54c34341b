"""A downloaded posterior of a dynamics job, put to use without a server."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bnode.posterior.export.contents import Contents
from bnode.posterior.predict.dynamics.prediction import SeriesPrediction
from bnode.posterior.predict.dynamics.request import ForecastRequest, as_document
from bnode.posterior.predict.predictions import DEFAULT_LEVEL
from bnode.posterior.predict.selected import Choice, SeriesDraws
from bnode.posterior.storage.manifest import SeriesManifest


class SeriesPosterior:
    """The downloaded draws of a dynamics job, as `bnode.posterior.load` returns them."""

    def __init__(self, path: Path, contents: Contents, manifest: SeriesManifest) -> None:
        self._path, self._contents = path, contents
        self.spec: dict[str, Any] = contents.spec
        """The resolved spec of the job."""
        self.chains: list[int] = contents.chains
        """The job's numbers for the chains that the file holds."""
        self.steps: list[int] = contents.steps
        """The step at which each draw was kept."""
        self.warnings: list[str] = contents.warnings
        """What to know before trusting the draws."""
        self.series: list[str] = [series.name for series in manifest.series if series.name]
        """The series' names, if `data.series` gave any, in the order of an initial state's axis."""

    def predict(
        self,
        times: Any = None,
        *,
        series: str | float | None = None,
        initial: Mapping[str, float] | None = None,
        inputs: Mapping[str, Any] | None = None,
        points: Mapping[str, Any] | None = None,
        level: float = DEFAULT_LEVEL,
        quantiles: Sequence[float] | None = None,
        per_draw: bool = False,
        chains: Sequence[int] | None = None,
        start: int | None = None,
        stop: int | None = None,
        thin: int | None = None,
    ) -> SeriesPrediction:
        """Bands from the file's draws `start:stop:thin`.

        Args:
            times: Numbers in the table's own units, or dates.
            series: Whose start, initial state and inputs to take, if the job has several.
            initial: Other initial values, by state.
            inputs: Other inputs, each a number or `{"times": ..., "values": ...}`.
            points: By network, rows of arguments at which to give its outputs.
            level: The probability between each band's `lower` and `upper`.
            quantiles: Further quantiles to give.
            per_draw: Keep each draw's own path too.
        """
        from bnode.posterior.predict.dynamics.forecast import predict  # Numba is slow to import.

        asked = {"times": times, "series": series, "initial": initial, "inputs": inputs}
        request = ForecastRequest.read(
            as_document(asked | {"points": points, "quantiles": quantiles})
        )
        choice = Choice(chains, start, stop, thin)
        draws = SeriesDraws.of_download(self._path, self._contents, choice)
        return predict(draws, request, level, per_draw)
