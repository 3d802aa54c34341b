"""A gradient of the spiral fit beside diffrax's, and lynx-hare's sampling beside NumPyro's.

python -m benchmarks.dynamics.speed hudson-bay-lynx-hare.csv

Everything runs on one core and is timed in CPU seconds, with compilation left out on both sides.
"""

import argparse
import os
import time
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

from benchmarks.dynamics.fitting import fitted, prepare
from bnode.client.spec_file import read_spec
from bnode.data.dynamics.table import SYSTEMS, simulate
from bnode.models.dynamics.model import DynamicsModel
from bnode.tasks.dynamics.starting.warm_start import WarmStart

LYNX_HARE = Path(__file__).parents[2] / "examples" / "lynx_hare.yaml"
ROUNDS, CALLS = 15, 100


def compare_gradients(peers) -> None:
    document = {"preset": "spiral", "model": {"solver": {"rtol": 1e-6, "atol": 1e-8}}}
    spec, measurements = prepare(document, simulate(SYSTEMS["spiral"]))
    target, seen = DynamicsModel(spec, measurements), measurements.fitted
    fits = WarmStart(target, np.random.default_rng(0), lambda: None).fits()
    position = max(fits, key=lambda fit: fit.log_density).position
    # Off the mode, where the gradient is not nearly 0 and the two can be compared.
    position += np.random.default_rng(1).normal(0, 0.01, len(position))
    observed = seen.times[::2], seen.values.reshape(-1, 2)
    gradients = {
        "bnode": lambda: target(position)[1],
        "diffrax": peers.spiral_gradient(spec.model, target.layout, position, *observed),
    }
    ours, theirs = (gradient() for gradient in gradients.values())
    rounds = [
        [timeit.timeit(each, number=CALLS, timer=time.process_time) for each in gradients.values()]
        for _ in range(ROUNDS)
    ]
    micros = 1e6 * np.median(rounds, axis=0) / CALLS
    steps, gap = target.problem.tape.progress[0]["accepted"], np.linalg.norm(ours - theirs)
    print(f"Spiral, {steps} steps. The gradients differ by {gap / np.linalg.norm(ours):.1e}.")
    for name, each in zip(gradients, micros, strict=True):
        print(f"  {name:<24}{each:8.0f} µs a gradient{each / micros[0]:8.1f}x")


def compare_sampling(peers, pelts: Path) -> None:
    table = pd.read_csv(pelts, comment="#", skipinitialspace=True).astype(float)
    cells, document = {name: table[name].to_numpy() for name in table}, read_spec(str(LYNX_HARE))
    with fitted(document | {"run": {"steps": 40}}, cells):
        started = time.process_time()
    # Ours includes the warm start, the storing and the report. NumPyro starts at our mean.
    with fitted(document, cells) as (draws, report):
        seconds, summaries = time.process_time() - started, report.parameters
        results = {"bnode": (min(each.ess_bulk for each in summaries.values()), seconds)}
    start = {"rates": [summaries[name].mean for name in draws.spec.model.parameters]}
    for part in ("initial", "noise"):
        start[part] = [summaries[f"{state}.{part}"].mean for state in draws.spec.model.states]
    start = {name: np.array(values) for name, values in start.items()}
    observed = cells["Year"] - cells["Year"][0], table[["Hare", "Lynx"]].to_numpy()
    for adjoint in peers.ADJOINTS:
        chain = peers.lynx_hare_chain(draws.spec, *observed, start, adjoint)
        started = time.process_time()
        theirs = np.array([chain(seed) for seed in range(draws.spec.sampler.chains)])
        seconds = time.process_time() - started
        least = array_stats.ess(theirs.transpose(2, 0, 1), method="bulk").min()
        results[f"NumPyro, {adjoint}"] = least, seconds
    print("Lynx and hare. The least bulk ESS of the eight parameters:")
    for name, (ess, seconds) in results.items():
        ratio = results["bnode"][0] / results["bnode"][1] / (ess / seconds)
        print(f"  {name:<24}{ess:8.0f} in {seconds:5.1f} s: {ess / seconds:6.0f}/s{ratio:8.1f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pelts", type=Path)
    pelts = parser.parse_args().pelts
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    os.environ["JAX_PLATFORMS"] = "cpu"
    from benchmarks.dynamics import peers  # XLA counts the cores as it is imported.

    compare_gradients(peers)
    compare_sampling(peers, pelts)


if __name__ == "__main__":
    main()
