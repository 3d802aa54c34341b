"""How often the presets' 90% bands hold fresh observations, over seeded data sets.

python -m benchmarks.dynamics.coverage
"""

import argparse
import time

import numpy as np

from benchmarks.dynamics.fitting import fitted
from bnode.data.dynamics.table import PREFIX, SYSTEMS, simulate
from bnode.posterior.predict.dynamics.forecast import predict
from bnode.posterior.predict.dynamics.request import ForecastRequest
from bnode.spec.dynamics.presets import DYNAMICS_PRESETS

LEVEL, FRESH_TIMES, FRESH_REPLICATES = 0.9, 240, 50
TRUE_TERMS = {"predation(x, y)": lambda x, y: x * y}
COLUMNS = ("fitted", "forecast", "state", "term", "R-hat", "diverge %", "converged", "seconds")


def measure(name: str, seed: int, max_seconds: float) -> list[float]:
    data = DYNAMICS_PRESETS[name]["data"]
    system, started = SYSTEMS[data["dataset"].removeprefix(PREFIX)], time.monotonic()
    times = np.linspace(0, system.end, FRESH_TIMES + 1)[1:]
    document = {"preset": name, "run": {"max_seconds": max_seconds}}
    with fitted(document, simulate(system, seed)) as (draws, report):
        seconds = time.monotonic() - started
        prediction = predict(draws, ForecastRequest(times=times.tolist()), LEVEL, per_draw=False)
    truth, inside = system.path(times), times <= data["validation"]["after"]
    noise = np.random.default_rng([seed, 1]).normal(size=(FRESH_REPLICATES, *truth.shape))

    def held(bands, values):
        lower, upper = np.array([(band.lower, band.upper) for band in bands]).swapaxes(0, 1)
        return (lower <= values) & (values <= upper)

    fresh = held(prediction.observations.values(), truth + system.noise * noise)
    terms = [
        held([band], TRUE_TERMS[text](*truth))[..., inside].mean()
        for text, band in prediction.terms.items()
        if text in TRUE_TERMS
    ]
    transitions = report.diagnostics.transitions
    return [
        fresh[..., inside].mean(),
        fresh[..., ~inside].mean(),
        held(prediction.states.values(), truth)[..., inside].mean(),
        terms[0] if terms else np.nan,
        report.diagnostics.mixing.rhat.worst_tenth,
        100 * np.mean(transitions.diverging) / transitions.steps,
        report.verdict.status.startswith("converged"),
        seconds,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=list(DYNAMICS_PRESETS))
    parser.add_argument("--first-seed", type=int, default=11)
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--max-seconds", type=float, default=60)
    arguments = parser.parse_args()

    def show(title: object, figures) -> None:
        print(f"{title!s:<20}" + "".join(f"{figure:>10.3f}" for figure in figures), flush=True)

    for name in arguments.presets:
        print(f"\n{name:<20}" + "".join(f"{column:>10}" for column in COLUMNS))
        rows = []
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
            rows.append(measure(name, seed, arguments.max_seconds))
            show(f"seed {seed}", rows[-1])
        show("mean", np.mean(rows, axis=0))


if __name__ == "__main__":
    main()
