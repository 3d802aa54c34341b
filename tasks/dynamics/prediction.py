"""Answers a question to a dynamics job, inside the predictor."""

from functools import cache
from pathlib import Path

from bnode.posterior.predict.dynamics.draws import Draws
from bnode.posterior.predict.dynamics.forecast import HELD_VALUES, predict
from bnode.posterior.predict.dynamics.request import ForecastRequest
from bnode.posterior.predict.selected import SeriesDraws
from bnode.spec.document import Document, parse_json
from bnode.spec.section import FieldError
from bnode.tasks import prediction as limits
from bnode.tasks.json_size import measure_json
from bnode.tasks.prediction import (
    BODY_FILE,
    PredictionRequest,
    SimulationRequest,
    blaming,
    watch_pace,
)

# Over all draws, in steps of a small system. Everyone else waits for the predictor meanwhile.
SOLVER_STEPS = 100_000_000
HOW = 'A dynamics job predicts at times: send JSON such as {"times": [1]}, or use `forecast`.'


def predict_series(request: PredictionRequest, folder: Path) -> Document:
    """Implements `Task.predict` for a dynamics job."""
    draws = request.select(SeriesDraws)
    with blaming("body", or_its_key=True):
        question = ForecastRequest.read(_read_body(request, folder))
    return answer(request, draws, question)


def answer(
    request: PredictionRequest | SimulationRequest, draws: Draws, question: ForecastRequest
) -> Document:
    # Made after the first draw, whose time is mostly that of compiling.
    watch = cache(lambda: watch_pace(request.seconds, len(draws), "ask for earlier times"))
    limit = limits.ANSWER_NUMBERS if request.per_draw else HELD_VALUES
    with blaming("body", or_its_key=True):
        settings = request.level, request.per_draw, limit
        return predict(
            draws, question, *settings, lambda share: watch()(share), SOLVER_STEPS
        ).document()


def _read_body(task: PredictionRequest, folder: Path) -> object:
    if task.files:
        raise FieldError("file", HOW)
    limits.JSON_BYTES.check((folder / BODY_FILE).stat().st_size, "The body")
    text = (folder / BODY_FILE).read_bytes()
    limits.FORECAST_VALUES.check(measure_json(text).values, "The body")
    try:
        document = parse_json(text)
    except (ValueError, RecursionError) as error:
        raise FieldError("body", f"This is not valid JSON ({error}). {HOW}") from None
    if not isinstance(document, dict) or document.keys().isdisjoint(("times", "points")):
        raise FieldError("times", HOW)
    return document
