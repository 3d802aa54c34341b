"""From a layer's `type` to its class: a built-in one, or one that an installed package offers."""

from typing import Annotated, TypeVar, get_args

from pydantic import BeforeValidator, Field, SerializeAsAny

from bnode.spec.network.layers.base import CustomLayer, Layer
from bnode.spec.plugins import load_subclass, offered
from bnode.spec.section import FieldError, did_you_mean

ENTRY_POINT_GROUP = "bnode.layers"

BUILT_IN: dict[str, type[Layer]] = {}

AnyLayer = TypeVar("AnyLayer", bound=Layer)


def built_in(layer: type[AnyLayer]) -> type[AnyLayer]:
    """Registers a layer's class under each value of its `type`."""
    BUILT_IN.update(dict.fromkeys(get_args(layer.model_fields["type"].annotation), layer))
    return layer


def layer_types() -> list[str]:
    """The names of the built-in layers, then those of the installed ones."""
    return [*BUILT_IN, *sorted(offered(ENTRY_POINT_GROUP).names - BUILT_IN.keys())]


def layer_class(name: object) -> type[Layer]:
    """The class of a layer's `type`. Raises a FieldError that lists the known types."""
    if isinstance(name, str):
        if name in BUILT_IN:
            return BUILT_IN[name]
        for entry in offered(ENTRY_POINT_GROUP).select(name=name):
            expected = "a subclass of bnode.spec.CustomLayer with a build method"
            return load_subclass(entry, CustomLayer, "type", expected)
    known = layer_types()
    hint = did_you_mean(str(name), known)
    if str(name).lower().replace("_", "").startswith("batchnorm"):
        hint = " Batch norm would tie each example's density to its batch: use group_norm."
    raise FieldError(
        "type",
        f"Unknown type {name!r:.60}.{hint} Choose from {', '.join(known)}, or install the package "
        "that offers it.",
    )


def _parse(value: object) -> object:
    if not isinstance(value, dict):
        return value
    if "type" not in value:
        raise FieldError("type", "This is required: say which type is meant.")
    return layer_class(value["type"]).model_validate(value)


Layers = Annotated[
    list[Annotated[SerializeAsAny[Layer], BeforeValidator(_parse)]], Field(min_length=1)
]
