"""Arithmetic as users write it, parsed into a tree. Its text is never run as code.

sum     = product (("+" | "-") product)*
product = signed (("*" | "/") signed)*
signed  = ("+" | "-") signed | atom (("^" | "**") signed)?
atom    = number | name | name "(" sum ("," sum)* ")" ("[" digits "]")? | "(" sum ")"
"""

import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from bnode.spec.section import FieldError

NAME = re.compile(r"[^\W\d]\w*")
NUMBER = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
TOKEN = re.compile(rf"{NUMBER.pattern}|{NAME.pattern}|\*\*|\S")
# As a word processor or a paper sets them.
SPELLINGS = {"**": "^", "−": "-", "–": "-", "×": "*", "·": "*"}
# These keep every walk of a tree far from Python's limit on recursion.
MAX_TOKENS, MAX_NESTING = 300, 30
SHOWN_CHARACTERS = 30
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
# How tightly each kind of node binds.
SUM, PRODUCT, SIGNED, POWER, ATOM = range(5)
BINDING = {"+": SUM, "-": SUM, "*": PRODUCT, "/": PRODUCT, "^": POWER}


@dataclass(frozen=True)
class Number:
    value: float


@dataclass(frozen=True)
class Name:
    name: str
    at: int = field(default=0, compare=False)


@dataclass(frozen=True)
class Call:
    """A call of a function, a network or an operator. `at` and `end` are offsets in the text."""

    name: str
    arguments: tuple["Node", ...]
    output: int | None = None
    """The index in square brackets after a network's call."""
    at: int = field(default=0, compare=False)
    end: int = field(default=0, compare=False)


Node = Number | Name | Call


@lru_cache(maxsize=1024)
def parse(text: str) -> Node:
    """Parses an expression. Raises a FieldError that shows where a mistake is."""
    return _Parser(text).whole()


def walk(node: Node) -> Iterator[Node]:
    """Yields the node and every node below it."""
    yield node
    for argument in node.arguments if isinstance(node, Call) else ():
        yield from walk(argument)


def mistake(text: str, at: int, problem: str) -> FieldError:
    """An error that quotes `text` with a mark at the offset `at`."""
    before = text[max(0, at - SHOWN_CHARACTERS) : at]
    shown = f"{before}▶{text[at : at + SHOWN_CHARACTERS]}"
    return FieldError("", f"At character {at + 1}, {shown!r}: {problem}")


class _Parser:
    def __init__(self, text: str) -> None:
        self._text, self._next, self._nesting = text, 0, 0
        self._tokens = [(SPELLINGS.get(m[0], m[0]), m.start()) for m in TOKEN.finditer(text)]
        if len(self._tokens) > MAX_TOKENS:
            problem = f"an expression may have {MAX_TOKENS} names, numbers and signs. Shorten it."
            raise mistake(text, self._tokens[MAX_TOKENS][1], problem)
        self._tokens.append(("", len(text)))

    def whole(self) -> Node:
        node = self._sum()
        self._expect("", "an operator, such as * for a product")
        return node

    def _sum(self) -> Node:
        return self._chain(("+", "-"), self._product)

    def _product(self) -> Node:
        return self._chain(("*", "/"), self._signed)

    def _chain(self, operators: tuple[str, ...], operand: Callable[[], Node]) -> Node:
        node = operand()
        while symbol := self._take(*operators):
            node = Call(symbol, (node, operand()))
        return node

    def _signed(self) -> Node:
        self._nesting += 1
        if self._nesting > MAX_NESTING:
            raise self._mistake(f"this is nested more than {MAX_NESTING} deep. Simplify it.")
        if sign := self._take("+", "-"):
            node = self._signed() if sign == "+" else Call("*", (Number(-1.0), self._signed()))
        else:
            node = self._atom()
            node = Call("^", (node, self._signed())) if self._take("^") else node
        self._nesting -= 1
        return node

    def _atom(self) -> Node:
        token, at = self._tokens[self._next]
        if self._take("("):
            node = self._sum()
            self._expect(")", "an operator or ')'")
            return node
        if NUMBER.fullmatch(token):
            if not math.isfinite(float(token)):
                raise self._mistake("this number is too large. Use other units.")
            return Number(float(self._take(token)))
        if not NAME.fullmatch(token):
            raise self._unexpected("a number, a name or '('")
        self._take(token)
        return self._call(token, at) if self._take("(") else Name(token, at)

    def _call(self, name: str, at: int) -> Call:
        arguments, output = [self._sum()], None
        while self._take(","):
            arguments.append(self._sum())
        self._expect(")", "an operator, ',' or ')'")
        if self._take("["):
            if not re.fullmatch("[0-9]{1,6}", digits := self._tokens[self._next][0]):
                raise self._unexpected("the number of an output, counted from 0")
            output = int(self._take(digits))
            self._expect("]", "']'")
        return Call(name, tuple(arguments), output, at, self._tokens[self._next - 1][1] + 1)

    def _take(self, *wanted: str) -> str:
        """Consumes and returns the next token if it is one of `wanted`, and else nothing."""
        if (token := self._tokens[self._next][0]) not in wanted:
            return ""
        self._next += 1
        return token

    def _expect(self, token: str, description: str) -> None:
        if self._tokens[self._next][0] != token:
            raise self._unexpected(description)
        self._next += 1

    def _unexpected(self, description: str) -> FieldError:
        token = self._tokens[self._next][0]
        found = f"{token!r:.40} cannot stand here" if token else "the expression ends too soon"
        return self._mistake(f"{found}. Write {description}.")

    def _mistake(self, problem: str) -> FieldError:
        return mistake(self._text, self._tokens[self._next][1], problem)


def arity(function: str) -> int:
    """The number of arguments that a built-in function takes."""
    return 2 if function in ("min", "max") else 1


def evaluate(node: Node, names: Mapping[str, float], network: Callable[[Call], float]) -> float:
    """The expression's value, or NaN where undefined. `network` gives a network call's value."""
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
        case Call(symbol, (left, right)) if symbol in BINDING:
            binding = BINDING[symbol]
            text = f"{write(left, binding)} {symbol} {write(right, binding + 1)}"
        case Call(name, arguments, output):
            chosen = "" if output is None else f"[{output}]"
            text, binding = f"{name}({', '.join(map(write, arguments))}){chosen}", ATOM
    return text if binding >= at_least else f"({text})"
