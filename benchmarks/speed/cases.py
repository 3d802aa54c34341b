"""The jobs whose step is timed, as changes to the reference job."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.harness import Document
from bnode.data.arrays import Examples
from bnode.spec.network.presets import ODENET_MODEL, REFERENCE_MODEL

WARM_STEPS = 2100
TINTED = "tinted"
TINTED_EXAMPLES = 20_000


class Case(NamedTuple):
    changes: Document
    peers: tuple[str, ...]
    warm_steps: int = WARM_STEPS
    """After which the peers take over its weights, and the timing begins."""
    window: int = 1000
    """The steps of one timing."""

    @property
    def is_tinted(self) -> bool:
        return self.changes.get("data", {}).get("dataset") == TINTED


def _conv(channels: int, activation: str = "relu") -> Document:
    keys = {"channels": channels, "kernel": 3, "padding": 1, "activation": activation}
    return {"type": "conv"} | keys


def _ode(*field: Document, method: str = "tsit5") -> Document:
    return {"type": "ode", "field": list(field), "solver": {"method": method}}


def _dense_ode(state: int, hidden: int, method: str = "tsit5") -> Document:
    field = ({"type": "dense", "units": units, "activation": "tanh"} for units in (hidden, state))
    return _ode(*field, method=method)


def _model(*layers: Document) -> Document:
    return {"model": {"layers": [*layers, {"type": "dense", "units": 10}]}}


_POOL, _FLATTEN = {"type": "max_pool", "size": 2}, {"type": "flatten"}
_STEM = REFERENCE_MODEL["layers"][:7]
_ODENET_BLOCK_ON = ODENET_MODEL["layers"][5:-1]
_GENTLE = {"sampler": {"step_size": 0.02}}

CASES = {
    "reference": Case({}, ("diffrax", "torchdiffeq")),
    "chains": Case({"sampler": {"chains": 16}}, ("diffrax",), window=100),
    "colour": Case(
        _model(*_STEM, _dense_ode(512, 128)) | {"data": {"dataset": TINTED, "batch_size": 100}},
        ("diffrax",),
    ),
    "odenet": Case({"preset": "mnist-odenet"}, ("diffrax", "torchdiffeq"), 420, 100),
    "narrow": Case(
        _model(_conv(16), _POOL, _ode(_conv(16), _conv(16, "none")), _POOL, _FLATTEN) | _GENTLE,
        ("diffrax", "torchdiffeq"),
        420,
        100,
    ),
    "large": Case(
        _model(_conv(64), _POOL, *_ODENET_BLOCK_ON) | {"data": {"dataset": TINTED}},
        ("torchdiffeq",),
        160,
        40,
    ),
    "wide": Case(
        _model(_conv(16), _POOL, _conv(32), _POOL, _FLATTEN, _dense_ode(1568, 128)) | _GENTLE,
        ("diffrax", "torchdiffeq"),
        420,
        100,
    ),
}
METHODS = {name: _model(*_STEM, _dense_ode(288, 64, name)) for name in ("tsit5", "dopri5", "bosh3")}


def write_tinted(folder: Path, mnist: Examples) -> Path:
    """MNIST, tinted and padded to 3 × 32 × 32, as a file to upload."""
    images, labels = (part[:TINTED_EXAMPLES] for part in mnist)
    tints = np.random.default_rng(0).uniform(0.3, 1, (len(labels), 3, 1, 1))
    images = np.pad(images, [(0, 0), (0, 0), (2, 2), (2, 2)]) * tints
    np.savez(path := folder / f"{TINTED}.npz", x_train=images.astype(np.uint8), y_train=labels)
    return path
