"""Scores the chain's present weights on the validation split, every so many steps."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from bnode.data.arrays import Examples
from bnode.models.fused.network import FusedNetwork
from bnode.models.network import Network
from bnode.posterior.drawn_network import BATCHES_AT_ONCE, outputs_in_batches
from bnode.posterior.scoring.forecasts import ClassForecast, ValueForecast, forecast
from bnode.solvers import SolverError
from bnode.spec.job import JobSpec
from bnode.training.observer import Columns
from bnode.training.streams import on_work_stream


class Monitor:
    def __init__(
        self,
        spec: JobSpec,
        network: Network,
        validation: Examples | None,
        warn: Callable[[str], None],
    ) -> None:
        self._spec, self._network, self._validation, self._warn = spec, network, validation, warn
        self._fused = FusedNetwork(network)
        headline = "rmse" if spec.likelihood.type == "gaussian" else "accuracy"
        self._names = "validation_loss", f"validation_{headline}"
        self._scores: dict[int, tuple[float, float]] = {}

    @torch.no_grad()
    def after(self, step: int) -> None:
        every, last = self._spec.run.evaluate_every, self._spec.run.steps
        if self._validation is None or not every or (step % every and step != last):
            return
        inputs, labels = self._validation
        size = BATCHES_AT_ONCE * self._spec.data.batch_size
        self._network.eval()
        try:
            with on_work_stream(self._network.gain.device):
                outputs = outputs_in_batches(self._fused, inputs, size)
                predicted = forecast(self._network.likelihood, outputs)
        except SolverError as error:
            self._warn(f"Some validation metrics are null, as a solve in {error.layer} failed.")
        else:
            self._scores[step] = -predicted.log_density(labels).mean(), _headline(predicted, labels)
        finally:
            self._network.train()

    def collect(self, steps: range) -> Columns:
        """NaN at the steps that were not scored."""
        if not self._spec.run.evaluate_every:
            return {}
        rows, self._scores = [self._scores.get(step, (math.nan, math.nan)) for step in steps], {}
        return dict(zip(self._names, np.reshape(rows, (-1, 2)).T, strict=True))


def _headline(predicted: ClassForecast | ValueForecast, labels: NDArray[Any]) -> float:
    if isinstance(predicted, ValueForecast):
        return math.sqrt(np.square(predicted.means - labels).mean())
    return float((predicted.log_probabilities.argmax(axis=1) == labels).mean())
