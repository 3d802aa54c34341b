"""The recommended sampler on three UCI tables, which `BNODE_TEST_DATA` holds in `uci/`."""

import os
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.posteriors.fitting import Table, fit
from bnode.training.failures import JobError

RECOMMENDED = {"type": "sghmc", "chains": 4}
NETWORKS = {"2 x 32 tanh": ([32] * 2, "tanh", 2000), "4 x 16 ReLU": ([16] * 4, "relu", 20_000)}
CASES = list(product(("airfoil", "energy", "yacht"), NETWORKS, range(1, 6)))
HEADER = "table", "network", "seed", "RMSE", "most noise", "in 90%", "divergences", "verdict"
# A run has blown up if its RMSE, or any draw's noise, passes this share of the target's deviation.
BLOWN_UP = 0.5


def perceptron(widths: list[int], activation: str) -> dict[str, object]:
    hidden = [{"type": "dense", "units": units, "activation": activation} for units in widths]
    return {"layers": [*hidden, {"type": "dense", "units": 1}]}


def read_table(folder: Path, name: str) -> Table:
    cells = np.loadtxt(folder / "uci" / f"{name}.data.gz")
    return Table(cells[:, :-1], cells[:, -1])


def measure(case: tuple[str, str, int], device: str) -> tuple[bool, list[str]]:
    """Whether the run was sound, and its row. Figures are in deviations of the target."""
    name, network, seed = case
    widths, activation, steps = NETWORKS[network]
    document = {
        "data": {"test": 0.2, "validation": 0, "split_seed": seed},
        "model": perceptron(widths, activation),
        "sampler": RECOMMENDED,
        "run": {"steps": steps, "seed": seed},
    }
    try:
        result = fit(document, read_table(Path(os.environ["BNODE_TEST_DATA"]), name), device)
    except JobError as error:
        return False, [name, network, str(seed), str(error)]
    scores = result.report.scores["test"]
    rmse = scores.rmse / result.splits.target_scaling.deviation[0]
    noise = np.exp(result.draws[..., -1].max())
    (coverage,) = (each.coverage for each in scores.intervals if each.level == 0.9)
    figures = f"{rmse:.3f}", f"{noise:.3f}", f"{coverage:.0%}", str(len(result.divergences))
    row = [name, network, str(seed), *figures, result.report.verdict.status.value]
    return bool(max(rmse, noise) < BLOWN_UP), row
