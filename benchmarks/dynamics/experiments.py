"""Population models, a stiff fit, a learned elimination, and how often the residual check errs.

python -m benchmarks.dynamics.experiments FOLDER [ROW ...]

FOLDER holds nlmixr2data's theo_sd.csv and warfarin.csv, and babelmixr2's Monolix estimates as
warfarin_monolix_estimates.csv. The rows with a peer run on one core and are timed in CPU seconds.
Compilation is left out on both sides.
"""

import argparse
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from scipy.integrate import solve_ivp

from benchmarks.dynamics.fitting import fitted
from bnode.client.spec_file import read_spec
from bnode.data.dynamics.table import Floats
from bnode.posterior.predict.dynamics.forecast import predict
from bnode.posterior.predict.dynamics.request import ForecastRequest
from bnode.spec.document import merge

EXAMPLES = Path(__file__).parents[2] / "examples"
ROBERTSON = {"k1": 0.04, "k2": 3e7, "k3": 1e4}
MONOLIX_NAMES = {"ktr": "ktr", "ka": "ka", "CL": "cl", "V": "v", "Emax": "emax", "EC50": "ec50"}
MONOLIX_NAMES |= {"kout": "kout", "E0": "e0"}
MOST_RATE, HALF_RATE_AT, VOLUME = 10, 2, 10
TRUE_FITS = 100


def theophylline(folder: Path) -> None:
    table = pd.read_csv(folder / "theo_sd.csv")
    spec, summaries, seconds = _timed(_example("theophylline"), _cells(table))
    names = list(spec.model.parameters)
    shared = [*names, *(f"{name}.spread" for name in names), "conc.noise"]
    start = {
        "typical": np.array([summaries[name].q50 for name in names]),
        "spread": np.array([summaries[f"{name}.spread"].q50 for name in names]),
        "noise": summaries["conc.noise"].q50,
        "own": np.array(
            [[summaries[f"{n}.series[{i}]"].q50 for n in names] for i in table.ID.unique()]
        ),
    }
    seen, doses = table[table.EVID == 0], table.AMT[table.EVID != 0].to_numpy()
    data = doses, *(seen[column].to_numpy().reshape(len(doses), -1) for column in ("TIME", "DV"))
    chains = {
        name: _peers().theophylline_chain(spec, *data, start, centred=name == "centred")
        for name in ("centred", "non-centred")
    }
    _compare(min(summaries[name].ess_bulk for name in shared), seconds, chains)


def robertson(_: Path) -> None:
    def rates(_: float, y: Floats) -> tuple[float, float, float]:
        first, second, third = np.array(list(ROBERTSON.values())) * y[[0, 1, 1]] * [1, y[1], y[2]]
        return third - first, first - second - third, second

    times = np.logspace(-3, 4, 15)
    ys = solve_ivp(rates, (0, 1e4), (1, 0, 0), "Radau", times, rtol=1e-9, atol=1e-14).y
    seen = ys * np.exp(np.random.default_rng(1).normal(0, 0.05, ys.shape))
    cells = {"time": times} | dict(zip("abc", seen, strict=True))
    spec, summaries, seconds = _timed(_example("robertson"), cells)
    start = {
        "rates": np.array([summaries[name].q50 for name in ROBERTSON]),
        "noise": np.array([summaries[f"{state}.noise"].q50 for state in "abc"]),
    }
    chains = {"Kvaerno5": _peers().robertson_chain(spec, times, seen.T, start)}
    _compare(min(each.ess_bulk for each in summaries.values()), seconds, chains)


def warfarin(folder: Path) -> None:
    table = pd.read_csv(folder / "warfarin.csv").drop(columns="sex")
    table["dvid"] = 1 + (table.dvid == "pca")
    document = merge(_example("warfarin"), {"data": {"observe": {"conc": 1, "effect": 2}}})
    monolix = pd.read_csv(folder / "warfarin_monolix_estimates.csv", index_col="parameter")
    _compile(document, _cells(table))
    started = time.perf_counter()
    with fitted(document, _cells(table)) as (_, report):
        print(f"  {report.verdict.status} in {time.perf_counter() - started:.0f} s")
    for finding in report.verdict.findings:
        print(f"  {finding.message}")
    for name, theirs in MONOLIX_NAMES.items():
        ours, (value, error, _) = report.parameters[name].q50, monolix.loc[f"{theirs}_pop"]
        print(f"  {name:<6}{ours:10.4g}  Monolix {value:.4g}, {(ours - value) / error:+.1f} SE")


def elimination(_: Path) -> None:
    """Subjects whose volumes differ, and whose elimination saturates. A network has to learn it."""
    generator, times, rows = np.random.default_rng(0), np.array([0.5, 1, 2, 4, 6, 9, 12, 16]), []
    for subject, dose in enumerate([30, 60, 100, 150] * 2):
        volume = VOLUME * np.exp(0.2 * generator.normal())
        amounts = solve_ivp(
            lambda _, y, v=volume: -_eliminated(y / v), (0, 16), [dose], t_eval=times, rtol=1e-9
        )
        seen = amounts.y[0] / volume + generator.normal(0, 0.15, len(times))
        rows += [
            (subject, 0, dose, 0),
            *((subject, t, 0, dv) for t, dv in zip(times, seen, strict=True)),
        ]
    table, levels = (
        pd.DataFrame(rows, columns=["ID", "TIME", "AMT", "DV"]),
        np.linspace(0.5, 14, 28),
    )
    started = time.perf_counter()
    with fitted(_example("saturation"), _cells(table)) as (draws, report):
        print(f"  {report.verdict.status} in {time.perf_counter() - started:.0f} s")
        question = ForecastRequest(points={"clearance": levels[:, None].tolist()})
        band = predict(draws, question, 0.9, per_draw=False).networks["clearance"]
    lower, upper = (levels * np.exp(end[:, 0]) for end in (band.lower, band.upper))
    held = (lower <= _eliminated(levels)) & (_eliminated(levels) <= upper)
    width = np.median((upper - lower) / _eliminated(levels))
    print(
        f"  90% bands, {width:.0%} wide, hold the true rate at {held.sum()} of {len(held)} levels"
    )


def residuals(_: Path) -> None:
    """Whole fits of a true model: three series of logistic growth, with normal noise."""
    state = {"rate": "r * x * (1 - x / K)"}
    parameters = {"r": {"type": "lognormal"}, "K": {"type": "lognormal", "loc": 2}}
    document = {"task": "dynamics", "data": {"dataset": "growth", "series": "run"}}
    document |= {"model": {"states": {"x": state}, "parameters": parameters}}
    document |= {"sampler": {"chains": 1}, "run": {"steps": 400}}
    times, runs, alarms = np.tile(np.arange(15) / 2, 3), np.repeat(np.arange(3.0), 15), 0
    path = 10 / (1 + (10 / (1 + runs) - 1) * np.exp(-0.8 * times))
    for seed in range(TRUE_FITS):
        seen = path + np.random.default_rng(seed).normal(0, 0.3, len(path))
        with fitted(document, {"run": runs, "time": times, "x": seen}) as (_, report):
            alarms += any(finding.code == "residuals" for finding in report.verdict.findings)
    print(f"  {alarms} of {TRUE_FITS} fits of a true model have the finding")


def _eliminated(level: Floats) -> Floats:
    return MOST_RATE * level / (HALF_RATE_AT + level)


def _example(name: str) -> dict[str, Any]:
    return read_spec(str(EXAMPLES / f"{name}.yaml"))


def _cells(table: pd.DataFrame) -> dict[str, Floats]:
    return {str(name): table[name].to_numpy(float) for name in table}


def _compile(document: dict[str, Any], cells: dict[str, Floats]) -> None:
    with fitted(document | {"sampler": {"chains": 1}, "run": {"steps": 4}}, cells):
        pass


def _timed(document: dict[str, Any], cells: dict[str, Floats]) -> tuple[Any, Any, float]:
    """The default job, with its warm start, its storing and its report."""
    _compile(document, cells)
    started = time.process_time()
    with fitted(document, cells) as (draws, report):
        seconds = time.process_time() - started
    medians = (f"{name} {report.parameters[name].q50:.4g}" for name in draws.spec.model.parameters)
    print(f"  {report.verdict.status}: {', '.join(medians)}")
    return draws.spec, report.parameters, seconds


def _compare(ess: float, seconds: float, chains: Mapping[str, Callable[[int], Floats]]) -> None:
    """Each peer runs one chain as long as each of ours, from our posterior's median."""
    print(f"  {'bnode':<28}least ESS {ess:6.0f} in {seconds:6.1f} s: {ess / seconds:7.1f}/s")
    for name, chain in chains.items():
        started = time.process_time()
        draws, spent = chain(0), time.process_time() - started
        theirs = array_stats.ess(draws.T[:, None], method="bulk").min()
        line = f"least ESS {theirs:6.0f} in {spent:6.1f} s: {theirs / spent:7.1f}/s"
        print(
            f"  {'NumPyro, ' + name:<28}{line}{ess / seconds / (theirs / spent):7.1f}x", flush=True
        )
        print(f"  {'':<28}medians {np.array2string(np.median(draws, axis=0), precision=3)}")


def _peers() -> Any:
    os.environ["JAX_PLATFORMS"] = "cpu"
    from benchmarks.dynamics import peers  # XLA counts the cores as it is imported.

    return peers


@contextmanager
def _on_one_core() -> Iterator[None]:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


ROWS = {row.__name__: row for row in (theophylline, robertson, warfarin, elimination, residuals)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("rows", nargs="*", help=f"Some of {', '.join(ROWS)}. By default all.")
    arguments = parser.parse_args()
    for name in arguments.rows or ROWS:
        print(name, flush=True)
        with _on_one_core() if name in ("theophylline", "robertson") else nullcontext():
            ROWS[name](arguments.folder)


if __name__ == "__main__":
    main()
