"""The console, and the plain forms in which the command prints: facts, tables and warnings."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from bnode.service.redaction import printable, printable_lines


class _PrintableConsole(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(printable_lines(text), **options)


def console(*, stderr: bool = False) -> Console:
    """A console that obeys no markup or control codes, since names and messages are users' text."""
    return _PrintableConsole(
        stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True
    )


def show_warnings(warnings: Iterable[str], screen: Console | None = None) -> None:
    for warning in warnings:
        (screen or console()).print(f"Warning: {warning}", style="yellow")


def show_facts(facts: Iterable[tuple[str, object]], width: int = 10) -> None:
    """Prints a line for each fact that is not empty, after its title padded to `width`."""
    for title, fact in facts:
        if fact:
            console().print(f"{title:<{width}} {printable(str(fact))}")


def show_table(columns: Iterable[str | Column], rows: Iterable[Sequence[str | None]]) -> None:
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    console().print(table, soft_wrap=False)


def show_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def split_sizes(splits: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in splits.items())
