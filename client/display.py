"""The forms in which the command prints: facts, tables, warnings and progress.

Results go to standard output. Progress goes to standard error: a bar on a terminal, and a few lines
anywhere else.
"""

import html
import json
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console, RenderableType
from rich.progress import (
    BarColumn,
    DownloadColumn,
    MofNCompleteColumn,
    Progress,
    ProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)
from rich.table import Column, Table
from rich.text import Text

from bnode.service.redaction import printable, printable_lines

# Without a terminal there is no bar to redraw, so a job's progress is printed this many times.
PROGRESS_LINES = 10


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


class _Bar(Progress):
    """One bar, which shows within a `with` block and is gone after it."""

    below: RenderableType = ""

    def __init__(self, screen: Console, count: ProgressColumn) -> None:
        super().__init__(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            count,
            TimeRemainingColumn(compact=True),
            TextColumn("{task.fields[note]}", markup=False),
            console=screen,
            transient=True,
            disable=screen.quiet or screen.is_jupyter or not screen.is_terminal,
        )
        self._task = self.add_task("", total=None, note="")

    def get_renderables(self) -> Iterable[RenderableType]:
        yield from super().get_renderables()
        if self.below:
            yield self.below


class StepBar(_Bar):
    def __init__(self, screen: Console) -> None:
        super().__init__(screen, MofNCompleteColumn())
        self._printed_lines = 0
        self._cell: Any = None

    def show(self, state: str, step: int, total: int, note: str) -> None:
        phase = state if state != "running" else "scoring" if step == total else "sampling"
        self.update(self._task, description=phase, completed=step, total=total, note=note)
        if self.console.is_jupyter and not self.console.quiet:
            self._show_in_notebook(step, total, f"{phase}, step {step:,} of {total:,}, {note}")
        elif self.disable and PROGRESS_LINES * step // total > self._printed_lines:
            self._printed_lines = PROGRESS_LINES * step // total
            self.console.print(f"step {step}/{total}  {note}")

    def _show_in_notebook(self, step: int, total: int, words: str) -> None:
        """rich's own bar would need ipywidgets there."""
        from IPython.display import DisplayHandle

        bar = f'<progress value="{step}" max="{total}"></progress> {html.escape(words)}'
        is_new, self._cell = self._cell is None, self._cell or DisplayHandle()
        show = self._cell.display if is_new else self._cell.update
        show({"text/html": bar, "text/plain": words}, raw=True)


class ByteBar(_Bar):
    def __init__(self, screen: Console) -> None:
        super().__init__(screen, DownloadColumn())

    def show(self, phase: str, done_bytes: int = 0, total_bytes: int | None = None) -> None:
        self.update(self._task, description=phase, completed=done_bytes, total=total_bytes)


def progress_console(shown: bool) -> Console:
    return Console(stderr=True, highlight=False, quiet=not shown)
