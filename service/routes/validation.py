"""What a job would be, and need, on this server."""

import shutil
from collections.abc import Iterator
from functools import partial
from typing import Any

from pydantic import BaseModel
from rich.filesize import decimal

from bnode.data.dynamics.summary import describe_series
from bnode.posterior.stores import LocalStore
from bnode.service.routes.context import Service
from bnode.service.scheduling.admission import Admission, admit
from bnode.service.storage import quota
from bnode.spec.dataset import Label, Shape
from bnode.spec.dynamics.resolve import ResolvedSeries, examine_series
from bnode.spec.dynamics.start import describe_start
from bnode.spec.network import estimate
from bnode.spec.network.resolve import Resolved, examine
from bnode.spec.tasks import AnyResolved, asks_for_dynamics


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
    series: int | None
    """How many a dynamics job has."""
    start: str | None
    """When a dynamics job's initial state is, and why, in words."""
    layers: list[LayerView]
    parameter_count: int
    total_steps: int
    draws: int
    devices: list[str]
    gpu_memory_bytes: int
    disk_bytes: int
    warnings: list[str]


def resolve_for(service: Service, document: object) -> AnyResolved:
    if asks_for_dynamics(document):
        return examine_series(document, partial(describe_series, service.catalog))
    return examine(document, service.catalog.describe)


def examine_for(service: Service, document: object) -> Admission:
    resolved = resolve_for(service, document)
    quota.refuse_beyond(service.settings.quota_bytes, resolved)
    return admit(resolved, service.hardware)


def validate(service: Service, document: object) -> Validation:
    admission = examine_for(service, document)
    resolved, spec = admission.resolved, admission.resolved.spec
    return Validation(
        **(_of_network(resolved) if isinstance(resolved, Resolved) else _of_series(resolved)),
        spec=spec.model_dump(mode="json"),
        parameter_count=resolved.parameter_count,
        total_steps=spec.run.steps,
        draws=len(spec.kept_steps),
        devices=admission.devices,
        gpu_memory_bytes=admission.estimate_bytes,
        disk_bytes=estimate.disk_bytes(spec, resolved.parameter_count),
        warnings=[*admission.warnings, *_doubts_about_room(service, quota.least_bytes(resolved))],
    )


def _of_network(resolved: Resolved) -> dict[str, Any]:
    spec, dataset = resolved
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
    described = {"classes": dataset.classes, "input_names": dataset.input_names, "series": None}
    return described | {"start": None, "splits": spec.data.split_sizes(dataset), "layers": layers}


def _of_series(resolved: ResolvedSeries) -> dict[str, Any]:
    spec, dataset = resolved
    layers = [
        LayerView(
            place=f"model.networks.{name}[{number}]",
            type="dense",
            input_shape=(fan_in,),
            output_shape=(units,),
            parameter_count=(fan_in + 1) * units,
        )
        for name, network in spec.model.networks.items()
        for number, (fan_in, units) in enumerate(network.layers())
    ]
    described = {"classes": None, "input_names": None, "series": len(dataset.courses)}
    start = describe_start(spec.data, dataset.courses)
    return described | {"start": start, "splits": dataset.splits, "layers": layers}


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
