"""Whether a model's expressions and the names that it declares fit together."""

from collections.abc import Collection, Mapping

from bnode.spec.dynamics.arithmetic import CONSTANTS, FUNCTIONS, OPERATORS, RESERVED, TIME, arity
from bnode.spec.dynamics.dataset import SeriesData
from bnode.spec.dynamics.expression import NAME, Call, Name, mistake, parse, walk
from bnode.spec.dynamics.model import MAX_STATES, SeriesModel
from bnode.spec.section import FieldError, did_you_mean

MAX_NAME_CHARACTERS = 60
# The axes of a NetCDF download, which no array in it may be named after.
AXES = ("chain", "draw")


def check_names(model: SeriesModel, data: SeriesData) -> None:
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
    """Returns the names in it."""
    nodes = [node for node in walk(parse(text)) if isinstance(node, Name | Call)]
    for node in nodes:
        if isinstance(node, Name):
            problem = None if node.name in known else _unknown_name(node.name, known, model)
        else:
            problem = _fault_of_call(node, known, model, initial)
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


def _fault_of_call(call: Call, known: set[str], model: SeriesModel, initial: bool) -> str | None:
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
