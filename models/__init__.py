"""From a spec to an `nn.Module`, with its prior and likelihood."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import ValidationError
from torch import nn

from bnode.models.network.network import Network
from bnode.spec.dataset import Scaling
from bnode.spec.network.model import Architecture
from bnode.spec.network.model_checks import check_places
from bnode.spec.section import FieldError, Mistake, SpecError

__all__ = ["build"]


def build(
    layers: Sequence[Mapping[str, Any]], input_shape: Sequence[int], *, seed: int = 0
) -> nn.Module:
    """A spec's `layers` as a module for examples of `input_shape`, with no job around it.

    Call it on a batch. Its dropout acts only if a `torch.Generator` is the second argument.
    """
    document, shape = {"layers": [dict(layer) for layer in layers]}, tuple(input_shape)
    try:
        model = Architecture.model_validate(document)
        check_places(model.trace(shape), head=None)
    except ValidationError as error:
        raise SpecError.from_validation(error, document) from None
    except FieldError as error:
        raise SpecError(Mistake(error.key, str(error))) from None
    return Network(model.layers, shape, Scaling.none(shape[0]), seed=seed)
