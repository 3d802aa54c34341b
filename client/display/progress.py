"""Progress on standard error: a bar on a terminal, and a few lines anywhere else."""

from collections.abc import Iterable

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
            disable=screen.quiet or not screen.is_terminal,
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

    def show(self, state: str, step: int, total: int, note: str) -> None:
        phase = state if state != "running" else "scoring" if step == total else "sampling"
        self.update(self._task, description=phase, completed=step, total=total, note=note)
        if self.disable and PROGRESS_LINES * step // total > self._printed_lines:
            self._printed_lines = PROGRESS_LINES * step // total
            self.console.print(f"step {step}/{total}  {note}")


class ByteBar(_Bar):
    def __init__(self, screen: Console) -> None:
        super().__init__(screen, DownloadColumn())

    def show(self, phase: str, done_bytes: int = 0, total_bytes: int | None = None) -> None:
        self.update(self._task, description=phase, completed=done_bytes, total=total_bytes)


def progress_console(shown: bool) -> Console:
    return Console(stderr=True, highlight=False, quiet=not shown)
