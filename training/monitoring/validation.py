"""Scores a chain's present weights: for the validation metrics, and for an optimiser's noise."""

import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bnode.data.arrays import Examples, Inputs
from bnode.data.splits import Splits
from bnode.models.network.fused.network import FusedNetwork
from bnode.models.network.network import Network
from bnode.posterior.predict.network.drawn_network import BATCHES_AT_ONCE, outputs_in_batches
from bnode.posterior.report.network.draws import Subset
from bnode.posterior.report.network.forecasts import ClassForecast, ValueForecast, forecast
from bnode.solvers import SolverError
from bnode.spec.network.job import JobSpec
from bnode.spec.sampling import Optimiser
from bnode.training.chains.streams import on_work_stream
from bnode.training.observer import Columns
from bnode.training.tuning.noise_fitting import LEAST_LOG_NOISE

NOISE_EXAMPLES = 4096


class Monitor:
    def __init__(
        self, spec: JobSpec, network: Network, splits: Splits, warn: Callable[[str], None]
    ) -> None:
        self._spec, self._network, self._splits, self._warn = spec, network, splits, warn
        self._validation, self._fused = splits.held_out.get("validation"), FusedNetwork(network)
        headline = "rmse" if spec.likelihood.type == "gaussian" else "accuracy"
        self._names = "validation_loss", f"validation_{headline}"
        self._scores: dict[int, tuple[float, float]] = {}

    def after(self, step: int) -> None:
        every, last = self._spec.run.evaluate_every, self._spec.run.steps
        if self._validation is None or not every or (step % every and step != last):
            return
        inputs, labels = self._validation
        try:
            predicted = self._predict(inputs)
        except SolverError as error:
            self._warn(f"Some validation metrics are null, as a solve in {error.layer} failed.")
        else:
            self._scores[step] = -predicted.log_density(labels).mean(), _headline(predicted, labels)

    def with_fitted_noise(self, draw: Tensor) -> Tensor:
        """The chain's present flat draw. An optimiser's inferred noise is replaced by its RMSE.

        That is the larger of the training and validation splits', since an optimised network fits
        its own examples too well.
        """
        spec, scaling = self._spec, self._splits.target_scaling
        if not (isinstance(spec.sampler, Optimiser) and scaling and spec.likelihood.noise is None):
            return draw
        try:
            errors = [self._rmse(each) for each in (self._splits.train, self._validation) if each]
        except SolverError as error:
            self._warn(f"Some draws' noise is not fitted, as a solve in {error.layer} failed.")
            return draw
        noise = torch.from_numpy(np.max(errors, axis=0) / scaling.deviation)
        fitted, end = draw.clone(), sum(each.numel() for each in self._network.parameters())
        fitted[end - len(noise) : end] = noise.log().clamp(min=LEAST_LOG_NOISE)
        return fitted

    def collect(self, steps: range) -> Columns:
        """NaN at the steps that were not scored."""
        if not self._spec.run.evaluate_every:
            return {}
        rows, self._scores = [self._scores.get(step, (math.nan, math.nan)) for step in steps], {}
        return dict(zip(self._names, np.reshape(rows, (-1, 2)).T, strict=True))

    def _rmse(self, examples: Examples) -> NDArray[np.float64]:
        """Of each target."""
        subset = Subset.of("", examples, NOISE_EXAMPLES)
        errors = cast(ValueForecast, self._predict(subset.inputs)).means - subset.labels
        return np.asarray(np.sqrt(np.square(errors).mean(axis=0)))

    @torch.no_grad()
    def _predict(self, inputs: Inputs) -> ClassForecast | ValueForecast:
        size, likelihood = BATCHES_AT_ONCE * self._spec.data.batch_size, self._network.likelihood
        self._network.eval()
        try:
            with on_work_stream(self._network.gain.device):
                outputs = outputs_in_batches(self._fused, inputs, size)
                predicted: ClassForecast | ValueForecast = forecast(likelihood, outputs)
                return predicted
        finally:
            self._network.train()


def _headline(predicted: ClassForecast | ValueForecast, labels: NDArray[Any]) -> float:
    if isinstance(predicted, ValueForecast):
        return math.sqrt(np.square(predicted.means - labels).mean())
    return float((predicted.log_probabilities.argmax(axis=1) == labels).mean())
