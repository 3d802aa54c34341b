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
from bnode.models.network.likelihoods import Gaussian
from bnode.models.network.model import NetworkModel
from bnode.posterior.predict.network.drawn_network import BATCHES_AT_ONCE, outputs_in_batches
from bnode.posterior.predict.network.forecasts import ClassForecast, ValueForecast, forecast
from bnode.posterior.report.network.draws import Subset
from bnode.solvers import SolverError
from bnode.spec.sampling import Ensemble, Optimiser
from bnode.training.chains.streams import on_work_stream
from bnode.training.checkpoints import State
from bnode.training.observer import Columns
from bnode.training.tuning.descents import LEAST_LOG_NOISE
from bnode.training.tuning.plan import SamplingPlan

NOISE_EXAMPLES = 4096


class Validator:
    def __init__(
        self, plan: SamplingPlan, model: NetworkModel, splits: Splits, warn: Callable[[str], None]
    ) -> None:
        self._plan, self._model, self._splits, self._warn = plan, model, splits, warn
        self._validation = splits.held_out.get("validation")
        headline = "rmse" if isinstance(model.likelihood, Gaussian) else "accuracy"
        self._names = "validation_loss", f"validation_{headline}"
        self._scores: dict[int, tuple[float, float]] = {}
        self._stops_early = isinstance(plan.sampler, Ensemble)
        self._least_loss = torch.tensor(math.inf, dtype=torch.float64)
        self._best = model.draw(model.position).clone() if self._stops_early else torch.empty(0)

    def after(self, step: int) -> None:
        """Scores the validation split, if that is due after this step."""
        every, last = self._plan.run.evaluate_every, self._plan.run.steps
        if self._validation is None or not every or (step % every and step != last):
            return
        inputs, labels = self._validation
        try:
            predicted = self._predict(inputs)
        except SolverError as error:
            self._warn(f"Some validation metrics are null, as a solve in {error.layer} failed.")
        else:
            self._scores[step] = -predicted.log_density(labels).mean(), _headline(predicted, labels)
            if self._stops_early and (loss := self._criterion(step)) < self._least_loss:
                self._least_loss.fill_(loss)
                self._best.copy_(self._present_draw())

    def draw(self) -> Tensor:
        """The chain's flat draw. That of a member of an ensemble is its best so far."""
        return self._best if self._least_loss < math.inf else self._present_draw()

    def state_dict(self) -> State:
        parts = {"least_loss": self._least_loss, "best": self._best} if self._stops_early else {}
        return {name: part.to("cpu", copy=True) for name, part in parts.items()}

    def load_state_dict(self, state: State) -> None:
        if self._stops_early:
            self._least_loss.copy_(state["least_loss"])
            self._best.copy_(state["best"])

    def _criterion(self, step: int) -> float:
        """The NLL or, if the noise will be fitted afterwards, the RMSE."""
        return self._scores[step][bool(self._plan.noises)]

    def _present_draw(self) -> Tensor:
        """An optimiser's inferred noise is replaced by its RMSE.

        That is the larger of the training and validation splits', since an optimised network fits
        its own examples too well.
        """
        model = self._model
        draw, likelihood = model.draw(model.position), model.likelihood
        if not (isinstance(self._plan.sampler, Optimiser) and self._plan.noises):
            return draw
        try:
            errors = [self._rmse(each) for each in (self._splits.train, self._validation) if each]
        except SolverError as error:
            self._warn(f"Some draws' noise is not fitted, as a solve in {error.layer} failed.")
            return draw
        noise = (
            torch.from_numpy(np.max(errors, axis=0)) / cast(Gaussian, likelihood).deviation.cpu()
        )
        fitted, end = draw.clone(), len(model.position)
        fitted[end - len(noise) : end] = noise.log().clamp(min=LEAST_LOG_NOISE)
        return fitted

    def collect(self, steps: range) -> Columns:
        """NaN at the steps that were not scored."""
        if not self._plan.run.evaluate_every:
            return {}
        rows, self._scores = [self._scores.get(step, (math.nan, math.nan)) for step in steps], {}
        return dict(zip(self._names, np.reshape(rows, (-1, 2)).T, strict=True))

    def _rmse(self, examples: Examples) -> NDArray[np.float64]:
        """The RMSE of each target."""
        subset = Subset.of("", examples, NOISE_EXAMPLES)
        errors = cast(ValueForecast, self._predict(subset.inputs)).means - subset.labels
        return np.asarray(np.sqrt(np.square(errors).mean(axis=0)))

    @torch.no_grad()
    def _predict(self, inputs: Inputs) -> ClassForecast | ValueForecast:
        model, size = self._model, BATCHES_AT_ONCE * self._plan.data.batch_size
        with model.predicting(), on_work_stream(model.device):
            outputs = outputs_in_batches(model, inputs, size)
            return cast(ClassForecast | ValueForecast, forecast(model.likelihood, outputs))


def _headline(predicted: ClassForecast | ValueForecast, labels: NDArray[Any]) -> float:
    if isinstance(predicted, ValueForecast):
        return math.sqrt(np.square(predicted.means - labels).mean())
    return float((predicted.log_probabilities.argmax(axis=1) == labels).mean())
