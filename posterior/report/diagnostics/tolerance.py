"""Whether predictions belong to the ODEs, or to the errors made in solving them."""

import math
from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np

from bnode.data.arrays import Inputs
from bnode.posterior.predict.network.drawn_network import DrawnNetwork
from bnode.posterior.report.schema.diagnostics import ToleranceCheck
from bnode.posterior.report.scoring.chosen_draws import ChosenDraws
from bnode.spec.job import JobSpec
from bnode.spec.network.layers import Layer, Ode

CHECKED_DRAWS = 8
TIGHTENING = 10
# The method of lowest order, the third, takes ∛10 times the steps for a tenth of the error.
STEP_ALLOWANCE = 3


def check_tolerance(draws: ChosenDraws, inputs: Inputs) -> ToleranceCheck | None:
    """None if the model solves no ODE."""
    if not draws.drawn.network.ode_blocks():
        return None
    tight = DrawnNetwork(with_solvers(draws.spec, _tighter), draws.manifest, draws.device)
    changes = np.array(
        [
            draws.drawn.forecast(draw, inputs).distance(tight.forecast(draw, inputs))
            for _, _, draw in islice(draws, CHECKED_DRAWS)
        ]
    )
    return ToleranceCheck(
        draws=len(changes),
        examples=len(inputs),
        mean_change=changes.mean(),
        max_change=changes.max(),
    )


def with_solvers(spec: JobSpec, settings: Callable[[Ode], dict[str, Any]]) -> JobSpec:
    """The spec with some settings of each ODE block's solver replaced, however deep it lies."""

    def changed(value: Any) -> Any:
        if isinstance(value, list):
            return [changed(item) for item in value]
        if not isinstance(value, Layer):
            return value
        update = {key: changed(part) for key, part in value}
        if isinstance(value, Ode):
            update["solver"] = value.solver.model_copy(update=settings(value))
        return value.model_copy(update=update)

    model = spec.model.model_copy(update={"layers": changed(spec.model.layers)})
    return spec.model_copy(update={"model": model})


def _tighter(block: Ode) -> dict[str, Any]:
    solver = block.solver
    room = {"max_steps": STEP_ALLOWANCE * solver.max_steps}
    if solver.step_size is None:
        return room | {"rtol": solver.rtol / TIGHTENING, "atol": solver.atol / TIGHTENING}
    # Fixed-step methods here are of order four or more: half the step has a 16th of the error.
    length = abs(block.time_span[1] - block.time_span[0])
    return room | {"step_size": length / (2 * math.ceil(length / solver.step_size))}
