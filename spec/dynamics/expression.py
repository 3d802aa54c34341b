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
from functools import cached_property, lru_cache

from bnode.spec.section import FieldError

NAME = re.compile(r"[^\W\d]\w*")
NUMBER = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
# As a word processor or a paper sets them.
SPELLINGS = {"**": "^", "−": "-", "–": "-", "×": "*", "·": "*"}
MAX_TOKENS = 10_000
# These keep every walk of a tree far from Python's limit on recursion. A longer sum or product is
# split in halves, so that its depth grows only with the logarithm of its length.
MAX_NESTING, MAX_DEPTH, LONGEST_CHAIN = 30, 160, 16
INVERSES = {"+": "-", "-": "+", "*": "/", "/": "*"}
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

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.name, self.arguments, self.output))


Node = Number | Name | Call


@lru_cache(maxsize=2048)
def parse(text: str) -> Node:
    """Parses an expression. Raises a FieldError that shows where a mistake is."""
    return Parser(text).whole()


def walk(node: Node) -> Iterator[Node]:
    """Yields the node and every node below it."""
    pending = [node]
    while pending:
        yield (node := pending.pop())
        pending += reversed(node.arguments) if isinstance(node, Call) else ()


def depth(node: Node, of_names: Mapping[str, int] = {}) -> int:
    """The number of levels in a tree, where a name may stand for a tree of so many."""
    deepest, pending = 0, [(node, 1)]
    while pending:
        node, level = pending.pop()
        deepest = max(deepest, level + (of_names.get(node.name, 0) if type(node) is Name else 0))
        pending += [(each, level + 1) for each in node.arguments] if type(node) is Call else ()
    return deepest


def mistake(text: str, at: int, problem: str) -> FieldError:
    """An error that quotes `text` with a mark at the offset `at`."""
    before = text[max(0, at - SHOWN_CHARACTERS) : at]
    shown = f"{before}▶{text[at : at + SHOWN_CHARACTERS]}"
    return FieldError("", f"At character {at + 1}, {shown!r}: {problem}")


class Parser:
    """Reads one text by the grammar above. A subclass may add tokens and rules."""

    token = re.compile(rf"{NUMBER.pattern}|{NAME.pattern}|\*\*|\S")

    def __init__(self, text: str) -> None:
        self._text, self._next, self._nesting = text, 0, 0
        self._tokens = [(SPELLINGS.get(m[0], m[0]), m.start()) for m in self.token.finditer(text)]
        if len(self._tokens) > MAX_TOKENS:
            problem = f"an expression may have {MAX_TOKENS:,} names, numbers and signs. Shorten it."
            raise mistake(text, self._tokens[MAX_TOKENS][1], problem)
        self._tokens.append(("", len(text)))

    def whole(self) -> Node:
        node = self._outermost()
        self._expect("", "an operator, such as * for a product")
        if depth(node) > MAX_DEPTH:
            raise mistake(self._text, 0, "this is nested too deeply. Simplify it.")
        return node

    def _outermost(self) -> Node:
        """The rule for the whole text, and for what stands in brackets."""
        return self._sum()

    def _sum(self) -> Node:
        return self._chain(("+", "-"), self._product)

    def _product(self) -> Node:
        return self._chain(("*", "/"), self._signed)

    def _chain(self, operators: tuple[str, ...], operand: Callable[[], Node]) -> Node:
        operands, symbols = [operand()], []
        while symbol := self._take(*operators):
            symbols.append(symbol)
            operands.append(operand())
        return _join(operands, symbols)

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
            node = self._outermost()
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


def _join(operands: list[Node], symbols: list[str]) -> Node:
    """The tree of operands with a symbol between each two, which bind equally and to the left."""
    if len(operands) > LONGEST_CHAIN:
        half = len(operands) // 2
        middle, later = symbols[half - 1], symbols[half:]
        later = [INVERSES[symbol] for symbol in later] if middle in ("-", "/") else later
        halves = _join(operands[:half], symbols[: half - 1]), _join(operands[half:], later)
        return Call(middle, halves)
    node = operands[0]
    for symbol, operand in zip(symbols, operands[1:], strict=True):
        node = Call(symbol, (node, operand))
    return node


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
