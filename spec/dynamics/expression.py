"""Arithmetic as users write it, parsed into a tree. Its text is never run as code.

sum     = product (("+" | "-") product)*
product = signed (("*" | "/") signed)*
signed  = ("+" | "-") signed | atom (("^" | "**") signed)?
atom    = number | name | name "(" sum ("," sum)* ")" ("[" digits "]")? | "(" sum ")"
"""

import math
import re
from collections.abc import Callable, Iterator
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


@dataclass(frozen=True)
class Number:
    value: float


@dataclass(frozen=True)
class Name:
    name: str
    at: int = field(default=0, compare=False)


@dataclass(frozen=True)
class Call:
    """Of a function or a network. An operator is a call too."""

    name: str
    arguments: tuple["Node", ...]
    output: int | None = None
    """The number in square brackets after it."""
    at: int = field(default=0, compare=False)
    end: int = field(default=0, compare=False)


Node = Number | Name | Call


@lru_cache(maxsize=1024)
def parse(text: str) -> Node:
    """Raises a FieldError that shows the mistake's place."""
    return _Parser(text).whole()


def walk(node: Node) -> Iterator[Node]:
    yield node
    for argument in node.arguments if isinstance(node, Call) else ():
        yield from walk(argument)


def mistake(text: str, at: int, problem: str) -> FieldError:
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
        while operator := self._take(*operators):
            node = Call(operator, (node, operand()))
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
        """The next token if it is one of those, or else nothing."""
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
