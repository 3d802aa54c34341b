"""Makes a dynamics job's report from its draws."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from bnode.data.dynamics.observations import Measurements, Observations
from bnode.posterior.predict.dynamics.paths import DrawnSystem
from bnode.posterior.report.baseline import choose_rows
from bnode.posterior.report.dynamics.charts import chart, summarise_parameters
from bnode.posterior.report.dynamics.findings import judge
from bnode.posterior.report.dynamics.schema import SeriesEvaluation
from bnode.posterior.report.dynamics.scores import find_absurd_draws, score
from bnode.posterior.report.mixing import measure_mixing
from bnode.posterior.report.schema import Diagnostics, Scope
from bnode.posterior.storage.manifest import SeriesManifest
from bnode.posterior.storage.stored_draws import StoredDraws
from bnode.spec.dynamics.dataset import describe_start
from bnode.spec.dynamics.job import SeriesSpec
from bnode.tasks.dynamics import tallies
from bnode.tasks.dynamics.probing import check_tolerance, trace
from bnode.tasks.dynamics.sampling.chain import Chain

MIN_DRAWS, HELD_BYTES, HELD_VALUES = 200, 256 << 20, 4_000_000
CHARTED_SERIES, CHARTED_HELD_OUT = 6, 3

Result = TypeVar("Result")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Budget:
    final: bool
    draws: int
    """That are solved, over all chains together."""
    solves: int
    """For the scores of a split. With many series, fewer draws are solved."""
    series: int
    observations: int
    """These two are of each split."""
    summarised_draws: int


FINAL = Budget(True, 2000, solves=40_000, series=200, observations=4000, summarised_draws=40_000)
LIVE = Budget(False, MIN_DRAWS, solves=2000, series=10, observations=300, summarised_draws=2000)


def assess(
    spec: SeriesSpec,
    measurements: Measurements,
    stored: StoredDraws,
    chains: Sequence[Chain],
    done: int,
    budget: Budget,
    check: Callable[[], None],
) -> SeriesEvaluation:
    """`check` is called often, and may raise in order to stop."""
    manifest, failures = SeriesManifest.of(stored.manifest), list[str]()
    splits = {name: _within(seen, budget) for name, seen in measurements.splits.items()}
    series, room = len(manifest.series), HELD_BYTES // manifest.draw_bytes
    path_values = len(splits["train"].times) * len(spec.model.states)
    affordable = max(MIN_DRAWS, min(budget.solves // series, HELD_VALUES // path_values))
    indices = _spaced(stored, min(budget.draws, room, affordable))
    draws, steps = list(stored.read(indices)), stored.steps()
    system = DrawnSystem(spec, series, draws)

    def attempt(what: str, measure: Callable[[], Result]) -> Result | None:
        """Sound draws are not lost for a check that could not be made."""
        try:
            return measure()
        except (ArithmeticError, ValueError) as error:
            logger.exception("The report lacks %s", what)
            failures.append(f"The report lacks {what}: {str(error).rstrip('.')}.")
            return None

    scores = {name: score(system, measurements, seen, check) for name, seen in splits.items()}
    probed = system, measurements, splits["train"], check
    mixing = attempt(
        "R-hat and ESS", lambda: measure_mixing(trace(*probed, steps[:: indices.step]))
    )
    tolerance = attempt("the tolerance check", lambda: check_tolerance(*probed, draws))
    named, many = system.equations.layout.named, _spaced(stored, budget.summarised_draws)
    parameters = attempt(
        "its parameters", lambda: summarise_parameters(named, manifest, stored.read(many))
    )
    charts = attempt(
        "its charts", lambda: [chart(system, measurements, p) for p in _charted(measurements)]
    )
    diagnostics = Diagnostics(
        mixing=mixing,
        kinetic_temperature=tallies.kinetic_temperature(spec, chains),
        tolerance=tolerance,
        absurd_draws=find_absurd_draws(*probed, steps[:: indices.step]),
        widenings=tallies.widenings(chains),
        transitions=tallies.transitions(spec, chains, done),
        modes=tallies.modes(chains),
        failures=failures,
    )
    description = (
        f"{'Final' if budget.final else 'Provisional'}, from {len(draws)} of the "
        f"{len(chains) * stored.count} draws kept up to step {steps[-1]}, and "
        f"{sum(each.examples for each in scores.values())} of the "
        f"{len(measurements.held_out)} observations. The initial state is at "
        f"{describe_start(spec.data, measurements.courses)}."
    )
    return SeriesEvaluation(
        final=budget.final,
        scope=Scope(
            step=steps[-1], draws=stored.count, chains=len(chains), description=description
        ),
        draws=len(indices),
        thin=indices.step,
        scores=scores,
        diagnostics=diagnostics,
        verdict=judge(spec, scores, parameters or {}, len(many), diagnostics, budget.final),
        parameters=parameters or {},
        trajectories=charts or [],
    )


def _spaced(stored: StoredDraws, most: int) -> range:
    return range(0, stored.count, math.ceil(stored.count / max(1, most // stored.manifest.chains)))


def _within(seen: Observations, budget: Budget) -> Observations:
    series = np.unique(seen.series)
    seen = seen.take(np.isin(seen.series, series[choose_rows(len(series), budget.series)]))
    return seen.take(choose_rows(len(seen.times), budget.observations))


def _charted(measurements: Measurements) -> list[int]:
    """The first few, and among them some with observations that are held out."""
    held = np.unique(measurements.observations.series[measurements.held_out])[:CHARTED_HELD_OUT]
    places = dict.fromkeys([*held.tolist(), *range(len(measurements.courses))])
    return sorted(list(places)[:CHARTED_SERIES])
