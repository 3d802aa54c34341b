"""What a job would be, and need, on this server."""

import math
import shutil
from typing import Any

from pydantic import BaseModel

from bnode.service.devices import CPU, NoSuchDeviceError
from bnode.service.routes.context import Service
from bnode.service.routes.problems import InvalidRequestError
from bnode.spec import estimate
from bnode.spec.dataset import Label, Shape
from bnode.spec.resolve import Resolved, examine

GIGABYTE = 1e9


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


def examine_for(service: Service, document: object) -> tuple[Resolved, list[str]]:
    """The job, and the devices that could run it."""
    resolved = examine(document, service.catalog.describe)
    try:
        return resolved, service.hardware.candidates(resolved.spec.run.device)
    except NoSuchDeviceError as error:
        raise InvalidRequestError("run.device", str(error)) from None


def validate(service: Service, document: object) -> Validation:
    resolved, devices = examine_for(service, document)
    spec, dataset = resolved
    gpus = [gpu for gpu in service.hardware.describe() if gpu.id in devices and gpu.id != CPU]
    gpu_bytes = min((gpu.memory_total_bytes or math.inf for gpu in gpus), default=math.inf)
    memory_bytes = estimate.gpu_memory_bytes(spec, dataset, gpu_bytes)
    disk_bytes, free_bytes = (
        estimate.disk_bytes(spec, dataset),
        shutil.disk_usage(service.settings.home).free,
    )
    warnings = resolved.warnings
    if memory_bytes > gpu_bytes:
        warnings.append(
            f"The job will probably not fit the GPU's {gpu_bytes / GIGABYTE:.1f} GB: lower "
            "data.batch_size, or shrink the model."
        )
    if disk_bytes > free_bytes:
        warnings.append(
            f"The draws will not fit the {free_bytes / GIGABYTE:.1f} GB that are free on the "
            "server's disk: raise run.thin."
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
        devices=devices,
        gpu_memory_bytes=memory_bytes,
        disk_bytes=disk_bytes,
        warnings=warnings,
    )
