"""Three experiments of Dandekar et al. (2020), Bayesian Neural Ordinary Differential Equations."""

from bnode.spec.document import Document


def _experiment(
    name: str, dataset: str, fitted_until: float, states: Document, networks: Document
) -> Document:
    return {
        "name": name,
        "task": "dynamics",
        "data": {"dataset": f"simulated/{dataset}", "validation": {"after": fitted_until}},
        "model": {"states": states, "networks": networks, "solver": {"rtol": 1e-4, "atol": 1e-4}},
        "run": {"seed": 1},
    }


def for_other_data(preset: Document) -> Document:
    """Without the hold-out and the initial values, which are facts about the preset's own data."""
    states = {name: {"rate": state["rate"]} for name, state in preset["model"]["states"].items()}
    return preset | {"data": {}, "model": preset["model"] | {"states": states}}


DYNAMICS_PRESETS: dict[str, Document] = {
    preset["name"]: preset
    for preset in (
        _experiment(
            "spiral",
            "spiral",
            fitted_until=1.0,
            states={
                "x": {"rate": "field(x^3, y^3)[0]", "initial": 2},
                "y": {"rate": "field(x^3, y^3)[1]", "initial": 0},
            },
            networks={"field": {"hidden": [50], "activation": "tanh"}},
        ),
        _experiment(
            "lotka-volterra",
            "lotka-volterra",
            fitted_until=3.5,
            states={
                "x": {"rate": "field(x, y)[0]", "initial": 1},
                "y": {"rate": "field(x, y)[1]", "initial": 1},
            },
            networks={"field": {"hidden": [32], "activation": "tanh"}},
        ),
        _experiment(
            "lotka-volterra-ude",
            "lotka-volterra",
            fitted_until=3.5,
            states={
                "x": {"rate": "1.5 * x - predation(x, y)", "initial": 1},
                "y": {"rate": "-3 * y + x * y", "initial": 1},
            },
            networks={"predation": {"hidden": [32], "activation": "tanh"}},
        ),
    )
}
