"""What a job would be, and need, on this server."""

import shutil
from collections.abc import Iterator
from typing import Any

from rich.filesize import decimal

from bnode.posterior.stores import LocalStore
from bnode.service.routes.context import Service
from bnode.service.scheduling.admission import Admission, admit
from bnode.service.storage import quota
from bnode.tasks.registry import task_of
from bnode.tasks.views import Outline


class Validation(Outline):
    """What a job would be, and what it would need, on this server."""

    spec: dict[str, Any]
    parameter_count: int
    total_steps: int
    draws: int
    devices: list[str]
    gpu_memory_bytes: int
    disk_bytes: int
    warnings: list[str]


def examine_for(service: Service, document: object) -> Admission:
    """Resolves a submitted document. Raises a SpecError if this server could never run it."""
    resolved = task_of(document).resolve(document, service.catalog)
    quota.refuse_beyond(service.settings.quota_bytes, resolved)
    return admit(resolved, service.hardware)


def validate(service: Service, document: object) -> Validation:
    """Examines a submitted document as submitting it would, and describes the job."""
    admission = examine_for(service, document)
    resolved, spec, task = admission.resolved, admission.resolved.spec, task_of(document)
    return Validation(
        **dict(task.outline(resolved)),
        spec=spec.model_dump(mode="json"),
        parameter_count=resolved.parameter_count,
        total_steps=spec.run.steps,
        draws=len(spec.kept_steps),
        devices=admission.devices,
        gpu_memory_bytes=admission.estimate_bytes,
        disk_bytes=task.disk_bytes(resolved),
        warnings=[*admission.warnings, *_doubts_about_room(service, quota.least_bytes(resolved))],
    )


def _doubts_about_room(service: Service, needed_bytes: int) -> Iterator[str]:
    store, quota_bytes = service.settings.store, service.settings.quota_bytes
    folder = store.root if isinstance(store, LocalStore) and store.root.is_dir() else None
    if folder and needed_bytes > (free_bytes := shutil.disk_usage(folder).free):
        yield (
            f"The draws will not fit the {decimal(free_bytes)} that are free on the server's disk: "
            "raise run.thin."
        )
    if quota_bytes:
        with service.database.reading() as session:
            left_bytes = max(0, quota_bytes - quota.used_bytes(session))
        if needed_bytes > left_bytes:
            yield (
                f"The draws will not fit the {decimal(left_bytes)} that are left of the server's "
                "quota: raise run.thin, or delete other jobs."
            )
