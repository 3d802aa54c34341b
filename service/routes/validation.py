"""What a job would be, and need, on this server."""

import shutil
from typing import Any

from pydantic import BaseModel
from rich.filesize import decimal

from bnode.service.routes.context import Service
from bnode.service.scheduling.admission import Admission, admit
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
    return admit(examine(document, service.catalog.describe), service.hardware)


def validate(service: Service, document: object) -> Validation:
    admission = examine_for(service, document)
    (spec, dataset), warnings = admission.resolved, admission.warnings
    disk_bytes = estimate.disk_bytes(spec, dataset)
    if disk_bytes > (free_bytes := shutil.disk_usage(service.settings.home).free):
        warnings.append(
            f"The draws will not fit the {decimal(free_bytes)} that are free on the server's disk: "
            "raise run.thin."
        )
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
