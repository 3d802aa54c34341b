"""Answers a request to simulate a dynamics model from its priors, inside the predictor."""

from functools import partial
from http import HTTPStatus
from statistics import fmean

from bnode.data.dynamics.summary import describe_series
from bnode.posterior.predict.dynamics.draws import PriorDraws
from bnode.posterior.predict.dynamics.request import Schedule, SimulationQuestion
from bnode.spec.document import Document
from bnode.spec.dynamics.simulation import Scenario, resolve_simulation
from bnode.spec.section import SpecError
from bnode.tasks.dynamics.prediction import answer
from bnode.tasks.prediction import (
    RefusedError,
    SimulationRequest,
    blaming,
)


def simulate_series(request: SimulationRequest) -> Document:
    """Implements `Task.simulate` for a dynamics spec."""
    with blaming("body", or_its_key=True):
        question = SimulationQuestion.read(request.read_question())
    inputs = {
        name: fmean(given.values or [0]) if isinstance(given, Schedule) else given
        for name, given in question.inputs.items()
    }
    scenario = Scenario(question.times, inputs, question.initial, question.doses)
    try:
        describe = partial(describe_series, request.catalog)
        spec, series, warnings = resolve_simulation(request.read_spec(), describe, scenario)
    except SpecError as error:
        first = error.mistakes[0]
        field = (
            first.field if first.field in ("times", "doses") else f"spec.{first.field}".rstrip(".")
        )
        raise RefusedError(HTTPStatus.UNPROCESSABLE_ENTITY, first.message, field) from None
    if question.series is None and len(series) > 1:
        warnings.append(f"This is of series {series[0].name!r}, the first: `series` names another.")
    return answer(
        request, PriorDraws(spec, series, warnings, question.draws, question.seed), question
    )
