"""Writes a part of an expression out again, for a message."""

from bnode.spec.dynamics.expression import Call, Name, Node, Number

# How tightly each kind of node binds.
SUM, PRODUCT, SIGNED, POWER, ATOM = range(5)
BINDING = {"+": SUM, "-": SUM, "*": PRODUCT, "/": PRODUCT, "^": POWER}


def write(node: Node, at_least: int = SUM) -> str:
    """Text that parses to `node`, in brackets if it binds less tightly than `at_least`."""
    match node:
        case Number(value):
            text, binding = repr(value).removesuffix(".0"), ATOM
        case Name(name):
            text, binding = name, ATOM
        case Call("*", (Number(-1.0), operand)):
            text, binding = f"-{write(operand, SIGNED)}", SIGNED
        case Call("^", (base, exponent)):
            text, binding = f"{write(base, ATOM)}^{write(exponent, SIGNED)}", POWER
        case Call(operator, (left, right)) if operator in BINDING:
            binding = BINDING[operator]
            text = f"{write(left, binding)} {operator} {write(right, binding + 1)}"
        case Call(name, arguments, output):
            chosen = "" if output is None else f"[{output}]"
            text, binding = f"{name}({', '.join(map(write, arguments))}){chosen}", ATOM
    return text if binding >= at_least else f"({text})"
