"""Four UCI tables under the defaults. Each seed holds out another fifth for the test."""

import math
import os
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.harness import Bench, Document
from benchmarks.targets.jobs import (
    Finished,
    Row,
    finish,
    spread,
    time_and_verdicts,
    without_ode_blocks,
)

TARGETS = {
    "airfoil": (0.120, -0.92),
    "energy": (0.05, -2.0),
    "yacht": (0.04, -2.6),
    "bikesharing": (0.226, -0.73),
}


def read_cells(name: str) -> np.ndarray:
    """The last column is the target."""
    return np.loadtxt(Path(os.environ["BNODE_TEST_DATA"], "uci", f"{name}.data.gz"))


@cache
def upload(bench: Bench, name: str) -> float:
    """Gives the deviation of the table's target, which is the unit of all figures."""
    cells, path = read_cells(name), bench.folder / f"{name}.csv"
    header = ",".join([*(f"x{column}" for column in range(cells.shape[1] - 1)), "target"])
    np.savetxt(path, cells, "%.10g", ",", header=header, comments="")
    bench.client.upload(path, name=name)
    return float(cells[:, -1].std())


def bare_spec(name: str, seed: int) -> Document:
    return {"data": {"dataset": name, "test": 0.2, "split_seed": seed}, "run": {"seed": seed}}


def figures(runs: list[Finished], unit: float) -> str:
    scores = [run.report["scores"]["test"] for run in runs]
    held = [it["coverage"] for each in scores for it in each["intervals"] if it["level"] == 0.9]
    return (
        f"RMSE {spread([each['rmse'] / unit for each in scores], '.3f')}; "
        f"NLL {spread([each['nll'] - math.log(unit) for each in scores], '.2f')}; "
        f"90% intervals hold {spread(held, '.0%')}; {time_and_verdicts(runs)}"
    )


def defaults(bench: Bench, seeds: range) -> Iterator[Row]:
    for name, measured in _each_table(bench, seeds, lambda spec: spec):
        yield name, "defaults", measured, "{:g} / {:g}; 86% to 95%".format(*TARGETS[name])


def ensembles(bench: Bench, seeds: range) -> Iterator[Row]:
    for name, measured in _each_table(
        bench, seeds, lambda it: it | {"sampler": {"type": "ensemble"}}
    ):
        yield name, "ensemble", measured, "a higher NLL than the defaults'"


def without_ode(bench: Bench, seeds: range) -> Iterator[Row]:
    """On the first split alone, beside the whole model on that split."""

    def plain(spec: Document) -> Document:
        chosen = without_ode_blocks(bench.client.validate(spec)["spec"])
        return spec | {key: chosen[key] for key in ("model", "prior", "likelihood")}

    for run, change in (("with", lambda spec: spec), ("without", plain)):
        for name, measured in _each_table(bench, seeds[:1], change):
            yield name, f"first split, {run} the ODE block", measured, ""


def _each_table(
    bench: Bench, seeds: range, change: Callable[[Document], Document]
) -> Iterator[tuple[str, str]]:
    for name in TARGETS:
        unit = upload(bench, name)
        yield name, figures([finish(bench, change(bare_spec(name, it))) for it in seeds], unit)
