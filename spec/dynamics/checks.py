"""Checks of a system of ODEs: that its names fit together, and that its start suits its data."""

import math
from collections.abc import Collection, Mapping

from bnode.spec.dynamics.dataset import Clock, SeriesData, SeriesInfo, SeriesSummary
from bnode.spec.dynamics.expression import (
    CONSTANTS,
    FUNCTIONS,
    NAME,
    OPERATORS,
    RESERVED,
    TIME,
    Call,
    Name,
    arity,
    evaluate,
    mistake,
    parse,
    walk,
)
from bnode.spec.dynamics.model import MAX_STATES, SeriesModel
from bnode.spec.dynamics.priors import Prior
from bnode.spec.section import FieldError, did_you_mean

MAX_NAME_CHARACTERS = 60
# The axes of a NetCDF download, which no array in it may be named after.
AXES = ("chain", "draw")


def check_names(model: SeriesModel, data: SeriesData) -> None:
    """Raises a FieldError for a name that is unknown, unused, misspelt or declared twice."""
    _check_declarations(
        {
            "model.states": model.states,
            "model.parameters": model.parameters,
            "model.networks": model.networks,
            "data.inputs": data.inputs,
        }
    )
    for name in data.observe.keys() - model.states.keys():
        message = f"There is no such state.{did_you_mean(name, model.states)} The key is a state, "
        raise FieldError(f"data.observe.{name}", f"{message}and the value its column.")
    known = {TIME, *CONSTANTS, *model.parameters, *data.inputs}
    given = {name for name, state in model.states.items() if not isinstance(state.initial, str)}
    used: set[str] = set()
    for name, state in model.states.items():
        for key, text, states in (
            ("rate", state.rate, model.states),
            ("initial", state.initial, given),
        ):
            try:
                if isinstance(text, str):
                    used |= _check_expression(text, {*known, *states}, model, key == "initial")
            except FieldError as error:
                raise error.under(f"model.states.{name}.{key}") from None
    for section, names in (("parameters", model.parameters), ("networks", model.networks)):
        if idle := [name for name in names if name not in used]:
            message = "No expression uses this: remove it, or write it into a rate."
            raise FieldError(f"model.{section}.{idle[0]}", message)
    _check_calls_agree(model)


def _check_declarations(sections: Mapping[str, Collection[str]]) -> None:
    declared: dict[str, str] = {}
    for section, names in sections.items():
        for name in names:
            key = f"{section}.{name}"
            if not NAME.fullmatch(name) or len(name) > MAX_NAME_CHARACTERS:
                raise FieldError(
                    key,
                    f"A name is up to {MAX_NAME_CHARACTERS} letters, digits and underscores, and "
                    "does not start with a digit: choose another.",
                )
            if name in RESERVED or (name in AXES and section == "model.parameters"):
                raise FieldError(key, f"{name!r} has a meaning of its own: choose another name.")
            if declared.setdefault(name, section) != section:
                raise FieldError(key, f"{declared[name]} has this name too: rename one of them.")


def _check_expression(text: str, known: set[str], model: SeriesModel, initial: bool) -> set[str]:
    """Checks that an expression uses only `known` names, and returns those that it uses."""
    nodes = [node for node in walk(parse(text)) if isinstance(node, Name | Call)]
    for node in nodes:
        if isinstance(node, Name):
            problem = None if node.name in known else _unknown_name(node.name, known, model)
        else:
            problem = _call_problem(node, known, model, initial)
        if problem:
            raise mistake(text, node.at, problem)
    return {node.name for node in nodes}


def _unknown_name(name: str, known: set[str], model: SeriesModel) -> str:
    if name in model.states:
        return f"the initial {name} is an expression too. Write it out here."
    if name in FUNCTIONS or name in model.networks:
        return f"{name} is a function. Give it its arguments, as in {name}(x)."
    return (
        f"{name!r:.60} is unknown.{did_you_mean(name, known)} Declare it in model.states, "
        "model.parameters or data.inputs."
    )


def _call_problem(call: Call, known: set[str], model: SeriesModel, initial: bool) -> str | None:
    name = call.name
    if name in model.networks:
        if call.output is not None and call.output >= MAX_STATES:
            return f"a network may have {MAX_STATES} outputs, counted from 0."
        return "a network can only stand in a rate." if initial else None
    if name in FUNCTIONS:
        if len(call.arguments) != arity(name) or call.output is not None:
            return f"write it as {name}({', '.join('xy'[: arity(name)])})."
        return None
    if name in known:
        return f"{name} is not a function. For a product, write {name} * (...)."
    if name not in OPERATORS:
        guess = did_you_mean(name, [*FUNCTIONS, *model.networks])
        return (
            f"there is no function {name!r:.60}.{guess} Choose from {', '.join(FUNCTIONS)}, or "
            "declare it in model.networks."
        )
    return None


def _check_calls_agree(model: SeriesModel) -> None:
    first: dict[str, Call] = {}
    for state, call in model.network_calls():
        other = first.setdefault(call.name, call)
        if len(call.arguments) != len(other.arguments):
            problem = f"elsewhere {call.name} has {len(other.arguments)} arguments. Give as many."
        elif (call.output is None) != (other.output is None):
            problem = f"choose an output, as in {call.name}(...)[0], in every call or in none."
        else:
            continue
        error = mistake(model.states[state].rate, call.at, problem)
        raise error.under(f"model.states.{state}.rate")


def check_start(model: SeriesModel, info: SeriesSummary) -> None:
    """Refuses a state that is fixed at 0 or less where its noise needs it to be above 0."""
    for name, noise in model.noises.items():
        if not (noise.counts or noise.type == "lognormal"):
            continue
        for place, seen in info.at_start[name].items():
            series = info.series[place]
            if seen > 0 and (value := _greatest_initial(name, model, info.data, series)) <= 0:
                time = f"{info.data.time} = {Clock(info.data.time_unit).show(series.start)}"
                where = f" in series {series.name!r}" if series.name else ""
                raise FieldError(
                    f"model.states.{name}.initial",
                    f"{name} starts at {value:g}, and is observed as {seen:g} at {time}{where}. "
                    f"With {noise.type} noise that takes a state above 0: empty that cell, give "
                    "an earlier data.start or an initial value above 0, or use normal noise.",
                )


def _greatest_initial(name: str, model: SeriesModel, data: SeriesData, series: SeriesInfo) -> float:
    """The greatest value at which a state can start. Infinite if that is inferred."""
    initial = model.states[name].initial
    if isinstance(initial, Prior):
        return initial.support[1]
    if not isinstance(initial, str):
        return initial or 0.0
    given = model.parameters | {key: state.initial for key, state in model.states.items()}
    known = {key: value for key, value in given.items() if isinstance(value, float | int)}
    known |= {TIME: 0.0, **CONSTANTS}
    known |= {key: knots.values[0] for key, knots in series.inputs.items() if knots.times[0] >= 0}
    if any(isinstance(node, Name) and node.name not in known for node in walk(parse(initial))):
        return math.inf
    return evaluate(parse(initial), known, lambda _: math.nan)
