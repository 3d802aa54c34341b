"""Checks that the names in a system of ODEs fit together."""

from collections.abc import Collection, Mapping
from graphlib import CycleError, TopologicalSorter

from bnode.spec.dynamics.dataset import SeriesData
from bnode.spec.dynamics.expression import (
    CONSTANTS,
    FUNCTIONS,
    MAX_DEPTH,
    NAME,
    OPERATORS,
    RESERVED,
    TIME,
    Call,
    Name,
    arity,
    depth,
    mistake,
    parse,
    walk,
)
from bnode.spec.dynamics.model import MAX_STATES, Formula, SeriesModel
from bnode.spec.section import FieldError, did_you_mean

MAX_NAME_CHARACTERS = 60
# The axes of a NetCDF download, which no array in it may be named after.
AXES = ("chain", "draw")


def check_names(model: SeriesModel, data: SeriesData) -> None:
    """Raises a FieldError for a name that is unknown, unused, misspelt or declared twice."""
    _check_declarations(
        {
            "model.states": model.states,
            "model.quantities": model.quantities,
            "model.parameters": model.parameters,
            "model.networks": model.networks,
            "data.inputs": data.inputs,
        }
    )
    for name in data.observe.keys() - model.variables.keys():
        raise FieldError(
            f"data.observe.{name}",
            f"There is no such state or quantity.{did_you_mean(name, model.variables)} The key is "
            "what is observed, and the value its column.",
        )
    for name in model.latent_states:
        if name in data.observe or not model.names_in(model.states[name].rate) & {*model.networks}:
            message = "This is for a state that is not observed, and whose rate calls a network."
            raise FieldError(f"model.states.{name}.latent", message)
    known, used = {TIME, *CONSTANTS, *model.variables, *model.parameters, *data.inputs}, set[str]()
    for formula in model.formulas():
        try:
            used |= _check_expression(formula.text, known, model)
        except FieldError as error:
            raise error.under(formula.key) from None
    _check_definitions(model)
    for formula in model.formulas():
        if formula.role in ("initial", "dosing"):
            _check_known_beforehand(formula, model)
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


def _check_expression(text: str, known: set[str], model: SeriesModel) -> set[str]:
    """Checks that an expression uses only `known` names, and returns those that it uses."""
    nodes = [node for node in walk(parse(text)) if isinstance(node, Name | Call)]
    for node in nodes:
        if isinstance(node, Name):
            problem = None if node.name in known else _unknown_name(node.name, known, model)
        else:
            problem = _call_problem(node, known, model)
        if problem:
            raise mistake(text, node.at, problem)
    return {node.name for node in nodes}


def _check_definitions(model: SeriesModel) -> None:
    """No quantity may be defined by itself, nor by a chain that is too long to follow."""
    trees = {name: parse(quantity.value) for name, quantity in model.quantities.items()}
    needs = {
        name: [node.name for node in walk(tree) if type(node) is Name and node.name in trees]
        for name, tree in trees.items()
    }
    depths: dict[str, int] = {}
    try:
        for name in TopologicalSorter(needs).static_order():
            depths[name] = depth(trees[name], depths)
    except CycleError as error:
        circle = error.args[1][::-1]
        message = f"It is defined by itself, through {' → '.join(circle):.300}: break the circle."
        raise FieldError(f"model.quantities.{circle[0]}", message) from None
    for formula in model.formulas():
        if depth(parse(formula.text), depths) > MAX_DEPTH:
            raise FieldError(formula.key, "With its quantities, this is nested too deeply.")


def _check_known_beforehand(formula: Formula, model: SeriesModel) -> None:
    """An initial state or a dose's lag is worked out before the solve that gives the states."""
    problems = dict.fromkeys(model.networks, "a network can only stand in a rate or a quantity.")
    for name, state in model.states.items():
        if formula.role == "dosing":
            problems[name] = f"a dose cannot depend on a state, such as {name}."
        elif isinstance(state.initial, str):
            problems[name] = f"the initial {name} is an expression too. Write it out here."
    for node in walk(parse(formula.text)):
        if isinstance(node, Name | Call):
            read = model.names_in(node.name) if type(node) is Name else {node.name}
            if culprits := sorted(read & problems.keys()):
                raise mistake(formula.text, node.at, problems[culprits[0]]).under(formula.key)


def _unknown_name(name: str, known: set[str], model: SeriesModel) -> str:
    if name in FUNCTIONS or name in model.networks:
        return f"{name} is a function. Give it its arguments, as in {name}(x)."
    return (
        f"{name!r:.60} is unknown.{did_you_mean(name, known)} Declare it in model.states, "
        "model.quantities, model.parameters or data.inputs."
    )


def _call_problem(call: Call, known: set[str], model: SeriesModel) -> str | None:
    name = call.name
    if name in model.networks:
        if call.output is not None and call.output >= MAX_STATES:
            return f"a network may have {MAX_STATES} outputs, counted from 0."
        return None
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
    for formula, call in model.network_calls():
        other = first.setdefault(call.name, call)
        if len(call.arguments) != len(other.arguments):
            problem = f"elsewhere {call.name} has {len(other.arguments)} arguments. Give as many."
        elif (call.output is None) != (other.output is None):
            problem = f"choose an output, as in {call.name}(...)[0], in every call or in none."
        else:
            continue
        raise mistake(formula.text, call.at, problem).under(formula.key)
