"""How well and how soon the default neural ODEs learn real systems, beside their targets.

python -m benchmarks.dynamics.targets FOLDER                  every row, on a GPU
python -m benchmarks.dynamics.targets FOLDER tanks --device cpu

FOLDER has cascaded_tanks.csv and silverbox.csv.gz. Every job goes over HTTP to a real server.
"""

import argparse
import time
import tracemalloc
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from benchmarks.dynamics.fitting import prepare
from benchmarks.dynamics.racing import Row, chains, population
from benchmarks.harness import Bench, Document, open_bench
from benchmarks.targets.jobs import WORKER_SECONDS, Finished, finish
from bnode.client.spec_file import read_spec
from bnode.models.dynamics.cuda.density import CudaDensity
from bnode.models.dynamics.model import DynamicsModel
from bnode.spec.document import merge
from bnode.spec.dynamics.presets import DYNAMICS_PRESETS
from bnode.training.checks.environment import open_device

EXAMPLES = Path(__file__).parents[2] / "examples"
HEADER = "what", "measured", "target"
PRESET_SECONDS, REPEATS = 15, 5


def tanks(bench: Bench, folder: Path, run: Document) -> Iterator[Row]:
    measured = _simulated(bench, folder / "cascaded_tanks.csv", "tanks", run, "V")
    yield "cascaded tanks", measured, "0.33 V; 80% to 97%"


def grey_box(bench: Bench, folder: Path, run: Document) -> Iterator[Row]:
    measured = _simulated(bench, folder / "cascaded_tanks.csv", "tanks_grey_box", run, "V")
    yield "cascaded tanks, a grey box", measured, "0.20 V; 80% to 97%"


def silverbox(bench: Bench, folder: Path, run: Document) -> Iterator[Row]:
    measured = _simulated(bench, folder / "silverbox.csv.gz", "silverbox", run, "mV")
    yield "Silverbox", measured, "0.5 mV in 300 s"


def presets(bench: Bench, _folder: Path, run: Document) -> Iterator[Row]:
    for name in DYNAMICS_PRESETS:
        time.sleep(WORKER_SECONDS)
        done = _as_by_default(bench, {"preset": name, "run": {"max_seconds": PRESET_SECONDS} | run})
        yield f"`{name}`", _convergence(done), "R-hat 1.05; under 1% diverge; 15 s"


def scaling(bench: Bench, _folder: Path, _run: Document) -> Iterator[Row]:
    """One gradient of four chains of the default model, with no server."""
    first_seconds, first_bytes = _cost_of_a_gradient(bench, samples=4096, series=1)
    yield (
        "a gradient of 4,096 samples",
        f"{1000 * first_seconds:.1f} ms; {first_bytes / 1e6:.1f} MB",
        "",
    )
    for what, samples, series in (("samples", 40_960, 1), ("series", 4096, 10)):
        seconds, size = _cost_of_a_gradient(bench, samples, series)
        ratios = f"time {seconds / first_seconds:.1f}; memory {size / first_bytes:.1f}"
        yield f"ten times the {what}, as ratios", ratios, "10; 10"


def _as_by_default(bench: Bench, spec: Document) -> Finished:
    """On a machine with a GPU, the job takes whichever device is quicker for it."""
    return finish(bench, spec, "auto" if bench.device == "cuda" else bench.device)


def _simulated(bench: Bench, table: Path, name: str, run: Document, unit: str) -> str:
    spec = read_spec(str(EXAMPLES / f"{name}.yaml"))
    bench.client.upload(table, name=spec["data"]["dataset"])
    done = _as_by_default(bench, merge(spec, {"run": run}))
    fitted, scores = (done.report["scores"][split] for split in ("train", "validation"))
    factor = 1000 if unit == "mV" else 1
    return (
        f"{factor * scores['rmse']:.3f} {unit}, after {factor * fitted['rmse']:.3f} in the fit; "
        f"90% bands hold {scores['coverage']:.0%}; {_convergence(done)}"
    )


def _convergence(done: Finished) -> str:
    diagnostics = done.report["diagnostics"]
    rhat, moves = diagnostics["mixing"]["rhat"], diagnostics["transitions"]
    return (
        f"R-hat {rhat['worst_tenth'] if rhat else np.nan:.3f}; "
        f"{np.mean(moves['diverging']) / moves['steps']:.1%} diverge; "
        f"{done.seconds:.0f} s on {done.job['device']}; `{done.report['verdict']['status']}`"
    )


def _cost_of_a_gradient(bench: Bench, samples: int, series: int) -> tuple[float, int]:
    """The median seconds, and the most bytes that were allocated for it."""
    times = np.tile(np.arange(samples, dtype=float), series)
    cells = {"run": np.arange(series, dtype=float).repeat(samples), "time": times}
    cells |= {"u": np.sin(times / 3), "x": np.sin(times / 3 - 1)}
    document = {"task": "dynamics", "data": {"dataset": "waves", "series": "run", "inputs": ["u"]}}
    spec, measurements = prepare(document, cells)
    tracemalloc.start()
    model = DynamicsModel(spec, measurements)
    _, size = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    positions = np.tile(model.init(np.random.default_rng(0), 0.4), (4, 1))

    if on_gpu := bench.device == "cuda":
        device = open_device(bench.device)
        torch.cuda.reset_peak_memory_stats()
        density, given = (
            CudaDensity(model.problem, 4, device),
            torch.tensor(positions, device=device),
        )
    seconds = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        values = density(given)[0].tolist() if on_gpu else [model(it)[0] for it in positions]
        seconds.append(time.perf_counter() - started)
    assert np.isfinite(values).all()
    return float(np.median(seconds)), torch.cuda.max_memory_allocated() if on_gpu else size


ROWS = {
    row.__name__: row for row in (tanks, grey_box, silverbox, presets, chains, population, scaling)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("rows", nargs="*", help=f"some of {', '.join(ROWS)}")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--max-seconds", type=float, help="for each job, in place of its own")
    arguments = parser.parse_args()
    limit = {"max_seconds": arguments.max_seconds} if arguments.max_seconds else {}
    print("|", " | ".join(HEADER), "|", f"\n{'|---' * len(HEADER)}|")
    with open_bench(arguments.device) as bench:
        for name in arguments.rows or ROWS:
            for row in ROWS[name](bench, arguments.folder, {"seed": arguments.seed} | limit):
                print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
