"""Checks that a model suits its series: their first observations, and their doses."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from bnode.spec.dynamics.dataset import Clock, SeriesInfo, SeriesSummary
from bnode.spec.dynamics.doses import MAX_GIVEN, MODELLED, Dose, count_doses
from bnode.spec.dynamics.expression import CONSTANTS, TIME, parse
from bnode.spec.dynamics.model import SeriesModel
from bnode.spec.dynamics.priors import Prior
from bnode.spec.section import FieldError

LONG_LAG = "a steady state whose lag is as long as its interval, or longer, is not supported"


def check_start(model: SeriesModel, info: SeriesSummary) -> None:
    """Refuses a state that is fixed at 0 or less where its noise needs it to be above 0."""
    for name, state in model.states.items():
        if not (noise := state.noise) or not (noise.counts or noise.type == "lognormal"):
            continue
        for place, seen in info.at_start[name].items():
            series = info.series[place]
            if series.doses or seen <= 0 or (value := _greatest_initial(name, model, series)) > 0:
                continue
            time = f"{info.data.time} = {Clock(info.data.time_unit).show(series.start)}"
            where = f" in series {series.name!r}" if series.name else ""
            raise FieldError(
                f"model.states.{name}.initial",
                f"{name} starts at {value:g}, and is observed as {seen:g} at {time}{where}. "
                f"With {noise.type} noise that takes a state above 0: empty that cell, give "
                "an earlier data.start or an initial value above 0, or use normal noise.",
            )


def check_doses(model: SeriesModel, series: Sequence[SeriesInfo], key: str, end: float = 0) -> None:
    """Raises a FieldError at `key` if the series' doses, or those up to `end`, cannot be given."""
    if sum(count_doses(each.doses, max(each.span, end)) for each in series) > MAX_GIVEN:
        raise FieldError(key, f"With their repeats there may be {MAX_GIVEN:,} doses: give fewer.")
    for each in series:
        subject = f"Series {each.name!r} has" if each.name else "There is"
        for dose in each.doses:
            if problem := _dose_problem(dose, model, each):
                raise FieldError(key, f"{subject} {problem}.")


def _dose_problem(dose: Dose, model: SeriesModel, series: SeriesInfo) -> str | None:
    dosing = model.states[str(dose.state)].dosing
    if unknown := sorted(dose.inputs.keys() - series.inputs.keys()):
        return f"a dose with the input {unknown[0]!r:.60}, which data.inputs lacks: remove it"
    for part, code in (("rate", -1), ("duration", -2)):
        if getattr(dose, part) == MODELLED and getattr(dosing, part) is None:
            return (
                f"an infusion whose {part} is left to the model, as RATE {code} does: give "
                f"model.states.{dose.state}.dosing.{part}"
            )
    if dose.steady_state and dose.interval and dosing.lag:
        lag = _value_if_known(dosing.lag, model, _inputs_at(series, dose.elapsed) | dose.inputs)
        if lag >= dose.interval:
            return f"a lag of {lag:g} at an interval of {dose.interval:g}, and {LONG_LAG}"
    return None


def _greatest_initial(name: str, model: SeriesModel, series: SeriesInfo) -> float:
    """The greatest value at which a state can start. Infinite if that is inferred."""
    initial = model.states[name].initial
    if isinstance(initial, Prior):
        return initial.support[1]
    if not isinstance(initial, str):
        return initial or 0.0
    states = ((key, state.initial) for key, state in model.states.items())
    known = {key: value for key, value in states if isinstance(value, float | int)}
    value = _value_if_known(initial, model, known | _inputs_at(series, 0))
    return math.inf if math.isnan(value) else value


def _inputs_at(series: SeriesInfo, time: float) -> dict[str, float]:
    """The time, and those inputs that are known then without interpolating."""
    known = {TIME: time}
    for name, knots in series.inputs.items():
        if time in knots.times or not knots.times[0] < time < knots.times[-1]:
            known[name] = float(np.interp(time, knots.times, knots.values))
    return known


def _value_if_known(text: str, model: SeriesModel, given: Mapping[str, float]) -> float:
    """An expression's value from `given` and the fixed parameters, or NaN if it needs more."""
    fixed = {name: it for name, it in model.parameters.items() if not isinstance(it, Prior)}
    known = {**CONSTANTS, **fixed, **given}
    if model.names_in(text) - known.keys() - model.quantities.keys():
        return math.nan
    return model.evaluate(parse(text), known, lambda _: math.nan)


def check_windows(model: SeriesModel) -> None:
    """A window is solved as a series of its own, which the model must not be able to tell."""
    if given := [name for name, it in model.states.items() if not isinstance(it.initial, Prior)]:
        message = (
            "Each window starts from a state of its own: give this a prior, or remove data.window."
        )
        raise FieldError(f"model.states.{given[0]}.initial", message)
    if model.variations:
        message = f"{next(iter(model.variations))} would vary between windows: remove this."
        raise FieldError("data.window", message)
    if TIME in model.names_in(*(formula.text for formula in model.formulas())):
        message = "t would start at 0 in each window: give the time as an input, or remove this."
        raise FieldError("data.window", message)


def can_start_anywhere(model: SeriesModel) -> bool:
    """Whether nothing in the model sets the start of a series apart from its later times."""
    try:
        check_windows(model)
    except FieldError:
        return False
    return True
