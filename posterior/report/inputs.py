"""What a report needs beside a job's data and draws."""

from collections.abc import Callable

from pydantic import BaseModel

from bnode.posterior.report.schema import Divergence, Mode, Transitions

Check = Callable[[], None]
"""Long work calls it often. It raises a StoppedError once the job has been asked to stop."""


class StoppedError(Exception):
    """The job was asked to stop, and its work was broken off."""


def stop_check(should_stop: Callable[[], bool]) -> Check:
    def check() -> None:
        if should_stop():
            raise StoppedError

    return check


class ReportInputs(BaseModel):
    """What was measured while the chains ran. The fields of `Diagnostics` mean the same here."""

    kinetic_temperatures: list[list[float]] | None = None
    """At kept steps, shaped [chain, draw]."""
    divergences: list[Divergence] = []
    widenings: list[float | None] | None = None
    transitions: Transitions | None = None
    modes: list[Mode] = []
