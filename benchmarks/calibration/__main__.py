"""Simulation-based calibration: whether the jobs that the verdict passes have the right posterior.

python -m benchmarks.calibration
"""

import argparse
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

from benchmarks.calibration import network, odes
from benchmarks.calibration.ranks import LEVEL, Model, Run, calibrate, passed

MODELS: dict[str, Model] = {
    "absorption": odes.absorption,
    "logistic": odes.logistic,
    "network": network.perceptron,
}
# The chance that a faultless sampler fails a model, over all of that model's tests together.
FALSE_ALARM = 0.01


def report(name: str, runs: Sequence[Run]) -> bool:
    """Prints a model's figures, and says whether its ranks are uniform."""
    verdicts = ", ".join(f"{n} {it}" for it, n in Counter(r.verdict for r in runs).most_common())
    print(f"\n{name}: {len(passed(runs))} of {len(runs)} runs passed ({verdicts})")
    print(f"{'':<16}{f'in {LEVEL:.0%}':>10}{'p, place':>10}{'p, width':>10}")
    p_values = []
    for quantity, (coverage, place, width) in calibrate(runs).items():
        print(f"{quantity:<16}{coverage:>10.1%}{place:>10.3f}{width:>10.3f}")
        p_values += [place, width]
    uniform = bool(p_values) and min(p_values) * len(p_values) > FALSE_ALARM
    print("Uniform" if uniform else "NOT SHOWN UNIFORM", flush=True)
    return uniform


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--device", default="cpu", help="for the network")
    parser.add_argument("--processes", type=int, default=1)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.runs)
    models = MODELS | {"network": partial(network.perceptron, device=arguments.device)}
    with ProcessPoolExecutor(arguments.processes, get_context("spawn")) as pool:
        uniform = [report(name, list(pool.map(models[name], seeds))) for name in arguments.models]
    raise SystemExit(not all(uniform))


if __name__ == "__main__":
    main()
