"""A condition on a table's rows, parsed into a tree. It extends the grammar of expressions.

either     = both ("or" both)*
both       = negated ("and" negated)*
negated    = "not"* comparison
comparison = sum (("<" | "<=" | ">" | ">=" | "==" | "!=") sum)?

A text in quotes is an atom too. In the tree it is a `Name` that keeps its quotes.
"""

import re

from bnode.spec.dynamics.expression import Call, Name, Node, Parser, mistake

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
CONNECTIVES = ("and", "or", "not")
QUOTED = re.compile(r""""[^"]*"|'[^']*'""")


def parse_condition(text: str) -> Node:
    """Raises a FieldError that shows where a mistake is."""
    return _ConditionParser(text).whole()


def is_condition(node: Node) -> bool:
    return isinstance(node, Call) and node.name in (*COMPARISONS, *CONNECTIVES)


class _ConditionParser(Parser):
    token = re.compile(rf"{QUOTED.pattern}|[<>=!]=|{Parser.token.pattern}")

    def whole(self) -> Node:
        return self._condition(super().whole(), 0)

    def _outermost(self) -> Node:
        return self._chain(("or",), lambda: self._chain(("and",), self._negated))

    def _negated(self) -> Node:
        at, negations = self._tokens[self._next][1], 0
        while self._take("not"):
            negations += 1
        node = self._sum()
        if symbol := self._take(*COMPARISONS, "="):
            node = Call("==" if symbol == "=" else symbol, (node, self._sum()), at=at)
            if self._tokens[self._next][0] in COMPARISONS:
                raise self._mistake("join two comparisons with `and`, as in 0 < x and x < 5.")
        before = self._text[:at].rstrip()
        if negations or self._tokens[self._next][0] in CONNECTIVES or before.endswith(CONNECTIVES):
            self._condition(node, at)
        return Call("not", (node,)) if negations % 2 else node

    def _atom(self) -> Node:
        token, at = self._tokens[self._next]
        return Name(self._take(token), at) if QUOTED.fullmatch(token) else super()._atom()

    def _condition(self, node: Node, at: int) -> Node:
        if not is_condition(node):
            raise mistake(
                self._text, at, "this is neither true nor false. Compare it, as in x > 0."
            )
        return node
