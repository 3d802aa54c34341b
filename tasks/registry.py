"""Finds a job's `Task`: a built-in one, or one that an installed package offers."""

from typing import Any

from bnode.spec.document import Document
from bnode.spec.job import BaseSpec
from bnode.spec.plugins import load_subclass, offered
from bnode.spec.presets import task_name
from bnode.spec.section import FieldError, did_you_mean, naming_mistakes
from bnode.tasks.dynamics.task import DynamicsTask
from bnode.tasks.network.task import NetworkTask
from bnode.tasks.task import Task

ENTRY_POINT_GROUP = "bnode.tasks"

AnyTask = Task[Any, Any]

BUILT_IN: dict[str, AnyTask] = {"network": NetworkTask(), "dynamics": DynamicsTask()}


def task_of(spec: object) -> AnyTask:
    """The task that a spec names, be it a parsed spec or a submitted or stored document.

    Raises a SpecError that lists the known tasks if there is no such task.
    """
    name = spec.task if isinstance(spec, BaseSpec) else task_name(spec)
    if isinstance(name, str) and name in BUILT_IN:
        return BUILT_IN[name]
    with naming_mistakes(spec):
        return _installed(name)()


def stored_spec(document: Document) -> BaseSpec:
    """Parses a spec of any kind that was resolved earlier."""
    spec: BaseSpec = task_of(document).read_spec(document)
    return spec


def _installed(name: object) -> type[AnyTask]:
    entries = offered(ENTRY_POINT_GROUP)
    for entry in entries.select(name=name) if isinstance(name, str) else ():
        expected = "a subclass of bnode.tasks.task.Task that implements its abstract methods"
        return load_subclass(entry, Task, "task", expected)
    known = [*BUILT_IN, *sorted(entries.names - BUILT_IN.keys())]
    raise FieldError(
        "task",
        f"Unknown task {name!r:.60}.{did_you_mean(str(name)[:60], known)} Choose from "
        f"{', '.join(known)}, or install the package that offers it.",
    )
