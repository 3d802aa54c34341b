"""Laplace's approximation as `Chains`: Adam finds a mode, and each later step draws near it."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import cast

import numpy as np
import torch
from torch import Tensor

from bnode.data.splits import Splits
from bnode.models.network.spec_model import SpecModel
from bnode.posterior.report.inputs import ReportInputs, stop_check
from bnode.spec.network.job import JobSpec
from bnode.spec.sampling import Adam, Laplace, is_linearised
from bnode.spec.schedules import Cosine
from bnode.training.chains.chains import Keep, Round
from bnode.training.chains.exact.integrator import noise
from bnode.training.chains.graph import GraphChains
from bnode.training.checkpoints import State
from bnode.training.failures import JobError, StepError
from bnode.training.gauss_newton import precision
from bnode.training.monitoring.meter import Meter, meter_for, readings_of_round
from bnode.training.observer import Columns, Divergence, Observer
from bnode.training.randomness import Stream, stream_seed


class LaplaceChains:
    def __init__(
        self, spec: JobSpec, models: Sequence[SpecModel], splits: Splits, observer: Observer
    ) -> None:
        self._sampler, self._models, self._train = cast(Laplace, spec.sampler), models, splits.train
        self._burn_in, self._check = spec.run.burn_in, stop_check(observer.should_stop)
        self._keys = [stream_seed(spec.run.seed, Stream.NOISE, it) for it in range(len(models))]
        schedule = Cosine(type="cosine", initial=self._sampler.learning_rate)
        adam = Adam(type="adam", chains=len(models), step_size=schedule, with_prior=True)
        run = spec.run.model_copy(update={"steps": max(1, self._burn_in)})
        descent = spec.model_copy(update={"sampler": adam, "run": run})
        self._descent = GraphChains(descent, models, splits, observer)
        self.device, self.max_round_steps = self._descent.device, self._descent.max_round_steps
        self.snapshot_steps, self.done = self._descent.snapshot_steps, 0
        self._metrics, self._warn = Columns(), observer.warn

    def start(self) -> None:
        self._descent.start()

    def advance(self, steps: range, keep: Keep) -> Round:
        if self.done < self._burn_in:
            taken = self._descent.advance(steps[: self._burn_in - self.done], keep)
            self.done, self._metrics = self._descent.done, taken.metrics or self._metrics
            return taken
        factors, meter = self._factors, self._meter
        for step in filter(keep.steps.__contains__, steps):
            normals = noise(self._keys, step, factors[0].new_empty(1, len(factors[0])))
            keep.stage(step, list(map(self._draw, self._models, factors, normals)))
        self.done, shape = steps[-1], (len(factors), len(steps))
        # A draw has no loss of its own, as the mode does not move.
        metrics = {name: np.full(shape, math.nan) for name in ("loss", *self._metrics)}
        return Round(metrics | readings_of_round(meter, shape))

    def state_dict(self) -> State:
        return self._descent.state_dict() | {"step": torch.tensor(self.done)}

    def load_state_dict(self, state: State) -> None:
        self.done = int(state["step"])
        self._descent.load_state_dict(state | {"step": state["step"].clamp(max=self._burn_in)})

    def go_back(self, error: StepError, state: State) -> Divergence:
        self.done = int(state["step"])
        return self._descent.go_back(error, state)

    def report_inputs(self, *, final: bool) -> ReportInputs:
        return ReportInputs()

    @cached_property
    def _meter(self) -> Meter:
        return meter_for(self.device, self._warn)

    @cached_property
    def _factors(self) -> list[Tensor]:
        """For each mode, the upper Cholesky factor of the precision of its last entries."""
        whole = is_linearised(self._sampler)
        found = (precision(model, self._train, whole, self._check) for model in self._models)
        try:
            return [torch.linalg.cholesky(matrix, upper=True) for matrix in found]
        except torch.linalg.LinAlgError as error:  # type: ignore[attr-defined]
            raise JobError("The mode is too sharp to approximate: narrow the prior.") from error

    def _draw(self, model: SpecModel, factor: Tensor, normals: Tensor) -> Tensor:
        mode, position = model.position, model.position.clone()
        offset = torch.linalg.solve_triangular(factor, normals[:, None], upper=True)
        position[-len(factor) :] += offset[:, 0].to(mode.dtype)
        return torch.cat([model.draw(position), *[mode] * is_linearised(self._sampler)])
