"""Each sampler's deviations, with no step size given, over those of an exact posterior."""

from itertools import product

import numpy as np

from benchmarks.posteriors import regressions
from benchmarks.posteriors.fitting import fit

KINDS, ROWS = ("linear", "logistic"), (100, 1000, 10_000, 100_000)
# Without momentum a chain needs more steps for the same Monte Carlo error.
STEPS = {"sgld": 12_000, "psgld": 12_000, "sghmc": 4000, "sgnht": 4000, "baoa": 4000}
CASES = list(product(KINDS, ROWS, STEPS))
HEADER = "model", "rows", "sampler", "least", "most", "mean's error", "verdict"
CORRELATION, BURN_IN, THIN, TOLERANCE = 0.5, 1500, 10, 0.15


def measure(case: tuple[str, int, str], device: str) -> tuple[bool, list[str]]:
    """Whether every deviation is within the tolerance, and the row of the table."""
    kind, rows, sampler = case
    document = {
        "data": {"batch_size": min(128, rows // 2)},
        "model": regressions.MODEL,
        "sampler": {"type": sampler, "chains": 4},
        "run": {"steps": STEPS[sampler], "burn_in": BURN_IN, "thin": THIN},
    }
    result = fit(document, regressions.simulate(kind, rows, rows, CORRELATION), device)
    means, deviations = regressions.exact_moments(result.spec, result.splits)
    draws = np.concatenate(result.draws)
    ratios, errors = draws.std(axis=0) / deviations, abs(draws.mean(axis=0) - means) / deviations
    figures = (f"{figure:.2f}" for figure in (ratios.min(), ratios.max(), errors.max()))
    row = [kind, str(rows), sampler, *figures, result.report.verdict.status.value]
    return bool(abs(ratios - 1).max() <= TOLERANCE), row
