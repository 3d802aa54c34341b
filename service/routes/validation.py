"""What a job would be, and need, on this server."""

import shutil
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel
from rich.filesize import decimal

from bnode.posterior.stores import LocalStore
from bnode.service.routes.context import Service
from bnode.service.scheduling.admission import Admission, admit
from bnode.service.storage import quota
from bnode.spec import estimate
from bnode.spec.dataset import Label, Shape
from bnode.spec.resolve import examine


class LayerView(BaseModel):
    place: str
    type: str
    input_shape: Shape
    output_shape: Shape
    parameter_count: int


class Validation(BaseModel):
    spec: dict[str, Any]
    splits: dict[str, int]
    classes: tuple[Label, ...] | None
    input_names: tuple[str, ...] | None
    layers: list[LayerView]
    parameter_count: int
    total_steps: int
    draws: int
    devices: list[str]
    gpu_memory_bytes: int
    disk_bytes: int
    warnings: list[str]


def examine_for(service: Service, document: object) -> Admission:
    resolved = examine(document, service.catalog.describe)
    quota.refuse_beyond(service.settings.quota_bytes, resolved)
    return admit(resolved, service.hardware)


def validate(service: Service, document: object) -> Validation:
    admission = examine_for(service, document)
    (spec, dataset), warnings = admission.resolved, admission.warnings
    disk_bytes = estimate.disk_bytes(spec, dataset)
    warnings = [*warnings, *_doubts_about_room(service, quota.least_bytes(admission.resolved))]
    layers = [
        LayerView(
            place=place,
            type=layer.type,
            input_shape=entering,
            output_shape=leaving,
            parameter_count=layer.parameter_count(entering),
        )
        for place, layer, entering, leaving, _ in spec.model.trace(dataset.input_shape)
    ]
    return Validation(
        spec=spec.model_dump(mode="json"),
        splits=spec.data.split_sizes(dataset),
        classes=dataset.classes,
        input_names=dataset.input_names,
        layers=layers,
        parameter_count=estimate.parameter_count(spec, dataset),
        total_steps=spec.run.steps,
        draws=len(spec.kept_steps),
        devices=admission.devices,
        gpu_memory_bytes=admission.estimate_bytes,
        disk_bytes=disk_bytes,
        warnings=warnings,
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
