"""Ready-made network jobs. Any tuning of their settings is done on the validation split alone."""

from bnode.spec.document import Document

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


DEEP_MODEL: Document = {
    "layers": [
        *(_conv(32), _conv(32), _POOL, _conv(64), _conv(64), _POOL, _conv(128), _POOL),
        {"type": "flatten"},
        {"type": "dense", "units": 288, "activation": "relu"},
        _ODE_BLOCK,
        {"type": "dense", "units": 10},
    ]
}

_TANH = {"type": "dense", "units": 16, "activation": "tanh"}
# Small and dense, so that whole chains of it run within one kernel.
SMALL_MODEL: Document = {
    "layers": [
        {"type": "avg_pool", "size": 3},
        {"type": "flatten"},
        _TANH,
        {"type": "ode", "field": [_TANH], "solver": {"step_size": 1.0}},
        {"type": "dense", "units": 10},
    ]
}


_WEIGHTED_BATCHES = {"batch_size": 128, "importance_sampling": True}


def _cycles(initial: float, cycles: int, temperature: float, chains: int) -> Document:
    schedule = {"type": "cyclical", "initial": initial, "cycles": cycles}
    return {"type": "sghmc", "step_size": schedule, "temperature": temperature, "chains": chains}


NETWORK_PRESETS: dict[str, Document] = {
    "digits": {
        "name": "digits",
        "data": {"dataset": "digits"},
        "model": SMALL_MODEL,
        "sampler": {"type": "mclmc", "chains": 4},
        "run": {"epochs": 300, "burn_in": 1000, "thin": 10, "until": "converged", "seed": 1},
    },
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
        "sampler": _cycles(0.03, cycles=10, temperature=1.0, chains=1),
        "run": {"epochs": 60, "thin": 40, "seed": 1},
    },
    "mnist-converged": {
        "name": "mnist-converged",
        "data": {"dataset": "mnist", **_WEIGHTED_BATCHES},
        "model": REFERENCE_MODEL,
        "prior": {"type": "normal", "scale": 0.1},
        "sampler": {"type": "sghmc", "chains": 4, "step_size": 0.004, "friction": 0.025},
        "run": {"epochs": 400, "burn_in": 30_000, "thin": 1000, "seed": 1},
    },
    "mnist-best": {
        "name": "mnist-best",
        "data": {"dataset": "mnist", "augment": {"shift": 2}, **_WEIGHTED_BATCHES},
        "model": DEEP_MODEL,
        "prior": {"type": "normal", "scale": 0.35},
        "sampler": _cycles(0.05, cycles=3, temperature=0.001, chains=4),
        "run": {"epochs": 20, "thin": 150, "seed": 1},
    },
    "fashion-best": {
        "name": "fashion-best",
        "data": {
            "dataset": "fashion-mnist",
            "augment": {"shift": 1, "flip": True},
            **_WEIGHTED_BATCHES,
        },
        "model": DEEP_MODEL,
        "prior": {"type": "normal", "scale": 0.25},
        "sampler": _cycles(0.04, cycles=3, temperature=0.003, chains=2),
        "run": {"epochs": 36, "thin": 150, "seed": 1},
    },
}
