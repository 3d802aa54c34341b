"""The functions that an expression may call, and its value in plain Python."""

import math
import operator
from collections.abc import Callable, Mapping

from bnode.spec.dynamics.expression import Call, Name, Node, Number

TIME = "t"
CONSTANTS = {"pi": math.pi}
OPERATORS: dict[str, Callable[..., float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "^": math.pow,
}
FUNCTIONS: dict[str, Callable[..., float]] = {
    "abs": abs,
    "sqrt": math.sqrt,
    "exp": math.exp,
    "log": math.log,
    "sin": math.sin,
    "cos": math.cos,
    "tanh": math.tanh,
    "sigmoid": lambda x: (1 + math.tanh(x / 2)) / 2,
    "softplus": lambda x: max(x, 0) + math.log1p(math.exp(-abs(x))),
    "min": min,
    "max": max,
}
RESERVED = (TIME, *CONSTANTS, *FUNCTIONS)


def arity(function: str) -> int:
    return 2 if function in ("min", "max") else 1


def evaluate(node: Node, names: Mapping[str, float], network: Callable[[Call], float]) -> float:
    """NaN where it is not defined. `network` gives the value of a call to one."""
    match node:
        case Number(value):
            return value
        case Name(name):
            return CONSTANTS[name] if name in CONSTANTS else names[name]
    if (function := OPERATORS.get(node.name) or FUNCTIONS.get(node.name)) is None:
        return network(node)
    arguments = [evaluate(argument, names, network) for argument in node.arguments]
    try:
        return function(*arguments)
    except (ArithmeticError, ValueError):
        return math.nan
