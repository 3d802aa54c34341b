"""What the server offers: its devices and its presets."""

from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel

from bnode.service.devices import Device
from bnode.service.routes.context import TheService
from bnode.spec.presets import PRESETS

router = APIRouter(tags=["system"])


class Devices(BaseModel):
    items: list[Device]


class Preset(BaseModel):
    name: str
    spec: dict[str, Any]


class Presets(BaseModel):
    items: list[Preset]


@router.get("/devices")
def list_devices(service: TheService) -> Devices:
    return Devices(items=service.hardware.describe())


@router.get("/presets")
def list_presets() -> Presets:
    return Presets(items=[Preset(name=name, spec=spec) for name, spec in PRESETS.items()])
