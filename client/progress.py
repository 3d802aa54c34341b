"""Progress on standard error: a bar on a terminal, and a few lines anywhere else."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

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

# Without a terminal there is no bar to redraw, so a job's progress is printed this many times.
PROGRESS_LINES = 10


class _Bar(Progress):
    below: RenderableType | None = None

    def get_renderables(self) -> Iterable[RenderableType]:
        yield from super().get_renderables()
        if self.below is not None:
            yield self.below


class StepBar:
    def __init__(self, bar: _Bar) -> None:
        self._bar, self._printed = bar, 0
        self._task = bar.add_task("", total=None, readings="")

    @property
    def is_live(self) -> bool:
        return not self._bar.disable

    def show_below(self, details: RenderableType) -> None:
        self._bar.below = details

    def show(self, state: str, step: int, total: int, readings: str) -> None:
        phase = state if state != "running" else "scoring" if step == total else "sampling"
        self._bar.update(
            self._task, description=phase, completed=step, total=total, readings=readings
        )
        if self._bar.disable and PROGRESS_LINES * step // total > self._printed:
            self._printed = PROGRESS_LINES * step // total
            self._bar.console.print(f"step {step}/{total}  {readings}")


@contextmanager
def step_bar(screen: Console) -> Iterator[StepBar]:
    with _bar(screen, MofNCompleteColumn()) as bar:
        yield StepBar(bar)


@contextmanager
def byte_bar(screen: Console) -> Iterator[Callable[[str, int, int | None], None]]:
    """Yields a function of the phase, the bytes so far, and their total if it is known."""
    with _bar(screen, DownloadColumn()) as bar:
        task = bar.add_task("", total=None, readings="")
        yield lambda phase, done, total: bar.update(
            task, description=phase, completed=done, total=total
        )


def _bar(screen: Console, count: ProgressColumn) -> _Bar:
    return _Bar(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        count,
        TimeRemainingColumn(compact=True),
        TextColumn("{task.fields[readings]}", markup=False),
        console=screen,
        transient=True,
        disable=screen.quiet or not screen.is_terminal,
    )


def progress_screen(shown: bool) -> Console:
    return Console(stderr=True, highlight=False, quiet=not shown)
