"""What the results of `bnode.fit` and `bnode.sample` have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from bnode.posterior.predict.predictions import RegressionPrediction, SeriesPrediction
from bnode.posterior.showing import figures
from bnode.posterior.showing.drawing import with_matplotlib

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


class Results(ABC):
    """Shows its verdict in a notebook, and gives data frames and figures."""

    report: dict[str, Any]
    spec: dict[str, Any]
    warnings: list[str]
    predict: Callable[..., Any]

    @property
    @abstractmethod
    def draws(self) -> Mapping[str, NDArray[np.floating]]:
        """Each parameter's draws, shaped [chain, draw, ...], read when they are asked for."""

    def _repr_html_(self) -> str:
        from bnode.posterior.showing.page import summary

        return summary(self.report | {"warnings": self.warnings}, self.spec["name"])

    def scores_frame(self) -> "DataFrame":
        """A row for each split that was scored."""
        return _frame_of_numbers(self.report["scores"], "split")

    def parameters_frame(self) -> "DataFrame":
        """A row for each named parameter of a dynamics job: its moments, quantiles and mixing."""
        return _frame_of_numbers(self.report["parameters"], "parameter")

    def draws_frame(self, names: Sequence[str] | None = None) -> "DataFrame":
        """A row for each draw of each chain, and a column for each number of those parameters."""
        import pandas as pd

        parts = []
        for name in self.draws if names is None else names:
            chains, draws, *shape = (values := self.draws[name]).shape
            index = pd.MultiIndex.from_product(
                [range(chains), range(draws)], names=["chain", "draw"]
            )
            columns = [f"{name}{list(place) or ''}" for place in np.ndindex(*shape)]
            parts.append(pd.DataFrame(values.reshape(chains * draws, -1), index, columns))
        return pd.concat(parts, axis="columns")

    def plot_calibration(self) -> "Figure":
        """How often the predictions were right, against how sure they were."""
        return _plot(figures.calibration(self.report), "The report scores no examples.")

    def plot_traces(self) -> "Figure":
        """The log density along each chain, and the predictions on which they agree least."""
        return _plot(figures.traces(self.report), "The report follows no chains.")

    def plot_bands(
        self, inputs: Any = None, *, along: str | None = None, **settings: Any
    ) -> "Figure":
        """A dynamics job's bands over its data, or the bands of `predict(inputs, **settings)`.

        A regression's are drawn `along` that column of the inputs, or else by their means.
        """
        if inputs is None:
            return _plot(figures.fitted_paths(self.report), "Give the inputs to draw bands for.")
        panels: Iterable[figures.Panel] = ()
        match self.predict(inputs, **settings):
            case SeriesPrediction() as found:
                panels = figures.forecast(found)
            case RegressionPrediction() as found:
                panels = figures.intervals(found, (along, inputs[along]) if along else None)
        return _plot(panels, "A classifier has no bands: use plot_calibration.")


def _plot(panels: Iterable[figures.Panel], why_none: str) -> "Figure":
    if not (listed := list(panels)):
        raise ValueError(why_none)
    return with_matplotlib(listed)


def _frame_of_numbers(rows: Mapping[str, Mapping[str, Any]] | None, index: str) -> "DataFrame":
    import pandas as pd

    numbers = {
        name: {key: value for key, value in row.items() if isinstance(value, int | float)}
        for name, row in (rows or {}).items()
    }
    return pd.DataFrame.from_dict(numbers, orient="index").rename_axis(index)
