"""Seeded fields of a spec's layers, for the tiled kernels."""

import torch

from bnode.models.network.layers import build_stack
from bnode.spec.network.model import Architecture
from tests.solvers.fields import noise

TIME = {"type": "time"}


def conv(channels, activation="none", kernel=3, **keys):
    keys |= {"channels": channels, "kernel": kernel, "activation": activation}
    return {"type": "conv", "padding": "same"} | keys


def dense(units, activation="none"):
    return {"type": "dense", "units": units, "activation": activation}


def norm(groups, activation="none"):
    return {"type": "group_norm", "groups": groups, "activation": activation}


# Between them: channels and pixels on and off the multiples of 4, 8 and 16, 1 to 16 warps, slopes
# in registers and in memory, every size of team in a norm, and gradients of one part and of many.
FIELDS = {
    "odenet": ((64, 6, 6), [*[norm(32, "silu"), TIME, conv(64)] * 2, norm(32)]),
    "narrow": ((16, 14, 14), [conv(16, "tanh"), conv(16)]),
    "large": ((64, 16, 16), [norm(8, "silu"), conv(64), norm(32, "gelu"), TIME, conv(64)]),
    "pixel": ((1, 1, 1), [TIME, conv(1, "sigmoid")]),
    "ragged": ((3, 5, 7), [TIME, conv(21, kernel=[1, 3]), norm(3, "elu"), conv(3, kernel=[5, 1])]),
    "dilated": ((6, 9, 4), [conv(34, "softplus", 5, dilation=2), norm(1), conv(6, "tanh", 1)]),
    "bottleneck": ((100, 3, 3), [conv(7, kernel=1), {"type": "tanh"}, TIME, conv(100, kernel=7)]),
    "digit": ((2, 28, 28), [conv(12, "tanh", 1), norm(12), TIME, conv(2)]),
    "scalar": ((1,), [TIME, dense(1, "tanh")]),
    "reference": ((288,), [dense(64, "relu"), dense(64, "relu"), dense(288, "relu")]),
    "deep": ((7,), [dense(33, "silu"), *[TIME, dense(17, "elu")] * 4, dense(7)]),
    "wide": ((1568,), [dense(128, "tanh"), dense(1568)]),
}


def layered_field(name):
    """The field, and the shape of its state."""
    shape, layers = FIELDS[name]
    model = Architecture.model_validate({"layers": [{"type": "ode", "field": layers}]})
    field = build_stack(model.layers, shape)[0].field
    with torch.no_grad():
        for seed, values in enumerate(field.parameters(), start=10):
            scale = 1.2 / values[0].numel() ** 0.5 if values.ndim > 1 else 0.3
            values.copy_(scale * noise(*values.shape, seed=seed))
    return field, shape
