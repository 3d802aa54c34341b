"""Ready-made jobs. Any tuning of their settings is done on the validation split alone."""

from typing import Any

Document = dict[str, Any]

_POOL = {"type": "max_pool", "size": 2}
_ODE_BLOCK = {
    "type": "ode",
    "time_span": [0, 1],
    "solver": {"method": "tsit5", "rtol": 1e-3, "atol": 1e-3},
    "field": [{"type": "dense", "units": units, "activation": "relu"} for units in (64, 64, 288)],
}


def _conv(channels: int) -> Document:
    return {"type": "conv", "channels": channels, "kernel": 3, "padding": 1, "activation": "relu"}


REFERENCE_MODEL: Document = {
    "layers": [
        *(_conv(16), _POOL, _conv(32), _POOL, _conv(32), _POOL),
        {"type": "flatten"},
        *(_ODE_BLOCK, _ODE_BLOCK),
        {"type": "dense", "units": 10},
    ]
}

_NORM = {"type": "group_norm", "groups": 32}
_NORM_RELU = _NORM | {"activation": "relu"}
_HALVE = {"type": "conv", "channels": 64, "kernel": 4, "stride": 2, "padding": 1}
_TIMED_CONV = ({"type": "time"}, {"type": "conv", "channels": 64, "kernel": 3, "padding": 1})

# After Chen, Rubanova, Bettencourt and Duvenaud (2018), Neural Ordinary Differential Equations.
ODENET_MODEL: Document = {
    "layers": [
        {"type": "conv", "channels": 64, "kernel": 3},
        *(_NORM_RELU, _HALVE, _NORM_RELU, _HALVE),
        {"type": "ode", "field": [_NORM_RELU, *_TIMED_CONV, _NORM_RELU, *_TIMED_CONV, _NORM]},
        _NORM_RELU,
        {"type": "global_mean_pool"},
        {"type": "dense", "units": 10},
    ]
}


def _stage(*widths: int) -> list[Document]:
    norm = {"type": "group_norm", "groups": 8, "activation": "relu"}
    convs = (_conv(channels) | {"activation": "none"} for channels in widths)
    return [*(layer for conv in convs for layer in (conv, norm)), _POOL]


DEEP_MODEL: Document = {
    "layers": [
        *(*_stage(32, 32), *_stage(64, 64), *_stage(128)),
        {"type": "flatten"},
        {"type": "dense", "units": 288, "activation": "relu"},
        _ODE_BLOCK,
        {"type": "dense", "units": 10},
    ]
}


def _cycles(initial: float, temperature: float) -> Document:
    schedule = {"type": "cyclical", "initial": initial, "cycles": 5}
    return {"type": "sghmc", "step_size": schedule, "temperature": temperature, "chains": 4}


_LONG_RUN = {"epochs": 30, "thin": 80, "seed": 1}

PRESETS: dict[str, Document] = {
    "digits-sgld": {
        "name": "digits-sgld",
        "data": {"dataset": "digits", "batch_size": 64},
        "model": REFERENCE_MODEL,
        "prior": {"type": "normal", "scale": 0.2},
        "sampler": {
            "type": "sgld",
            "step_size": {"type": "cosine", "initial": 0.06, "final_fraction": 0.05},
        },
        "run": {"epochs": 30, "thin": 12, "seed": 1},
    },
    "mnist-sgld": {
        "name": "mnist-sgld",
        "data": {"dataset": "mnist", "batch_size": 64},
        "model": REFERENCE_MODEL,
        "prior": {"type": "normal", "scale": 0.2},
        "sampler": {"type": "sgld", "step_size": {"type": "cosine", "initial": 0.2}},
        "run": {"epochs": 5, "seed": 1},
    },
    "mnist-odenet": {
        "name": "mnist-odenet",
        "data": {"dataset": "mnist", "batch_size": 128},
        "model": ODENET_MODEL,
        "prior": {"type": "normal", "scale": 0.2},
        "sampler": {"type": "sgld", "step_size": {"type": "cosine", "initial": 0.2}},
        "run": {"epochs": 5, "thin": 40, "seed": 1},
    },
    "mnist-bayes": {
        "name": "mnist-bayes",
        "data": {"dataset": "mnist", "batch_size": 128},
        "model": REFERENCE_MODEL,
        "prior": {"type": "normal", "scale": 1.0},
        "sampler": _cycles(0.03, temperature=1.0),
        "run": _LONG_RUN,
    },
    "mnist-best": {
        "name": "mnist-best",
        "data": {"dataset": "mnist", "batch_size": 128, "augment": {"shift": 2}},
        "model": DEEP_MODEL,
        "prior": {"type": "normal", "scale": 0.2},
        "sampler": _cycles(0.01, temperature=0.01),
        "run": _LONG_RUN,
    },
    "fashion-best": {
        "name": "fashion-best",
        "data": {
            "dataset": "fashion-mnist",
            "batch_size": 128,
            "augment": {"shift": 1, "flip": True},
        },
        "model": DEEP_MODEL,
        "prior": {"type": "normal", "scale": 0.2},
        "sampler": _cycles(0.01, temperature=0.1),
        "run": _LONG_RUN,
    },
}
