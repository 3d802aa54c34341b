"""Makes a dynamics job's report from its draws."""

import hashlib
import json
import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from bnode.data.dynamics.observations import Measurements, Observations
from bnode.models.dynamics.cuda.model import model_on
from bnode.posterior.predict.dynamics.paths import DrawnSystem
from bnode.posterior.report.baseline import choose_rows
from bnode.posterior.report.builder import ReportBuilder
from bnode.posterior.report.dynamics.charts import chart, summarise_parameters
from bnode.posterior.report.dynamics.findings import judge
from bnode.posterior.report.dynamics.predicted import Predictions, predict_observations
from bnode.posterior.report.dynamics.residuals import measure_residuals
from bnode.posterior.report.dynamics.schema import SeriesEvaluation
from bnode.posterior.report.dynamics.scores import find_absurd_draws, score
from bnode.posterior.report.dynamics.terms import learned_terms
from bnode.posterior.report.loo import leave_one_out
from bnode.posterior.report.schema import Loo
from bnode.posterior.storage.manifest import SeriesManifest
from bnode.spec.dynamics.dataset import describe_start
from bnode.spec.dynamics.job import SeriesSpec
from bnode.tasks.dynamics.probing import check_tolerance, trace
from bnode.training.chains.pool import usable_cores

MIN_DRAWS, HELD_BYTES, HELD_VALUES = 200, 256 << 20, 4_000_000
DRAWS_OF_A_CHAIN = 16
CHARTED_SERIES, CHARTED_HELD_OUT, TERM_DRAWS = 6, 3, 500


@dataclass(frozen=True)
class Budget:
    draws: int
    """How many are solved, over all chains together."""
    solves: int
    """How many solves the scores of a split may take. With many series, fewer draws are solved."""
    series: int
    """How many of each split's series are scored."""
    observations: int
    """How many of each split's observations are scored."""
    summarised_draws: int


FINAL = Budget(2000, solves=40_000, series=200, observations=4000, summarised_draws=40_000)
LIVE = Budget(MIN_DRAWS, solves=2000, series=10, observations=300, summarised_draws=2000)


def assess(
    spec: SeriesSpec, measurements: Measurements, device: torch.device, report: ReportBuilder
) -> SeriesEvaluation:
    stored, check, attempt = report.stored, report.check, report.attempt
    manifest, budget = SeriesManifest.of(stored.manifest), FINAL if report.final else LIVE
    if window := spec.data.window:  # Each is solved whole, however few of its observations count.
        budget = replace(budget, series=min(budget.series, math.ceil(budget.observations / window)))
    splits = {name: _within(seen, budget) for name, seen in measurements.splits.items()}
    series, room = len(manifest.series), HELD_BYTES // manifest.draw_bytes
    path_values = len(splits["train"].times) * len(spec.model.states)
    affordable = max(MIN_DRAWS, min(budget.solves // series, HELD_VALUES // path_values))
    # R-hat needs some draws of each chain, however many chains there are.
    least = DRAWS_OF_A_CHAIN * manifest.chains if report.final else 0
    indices = report.spaced(min(max(min(budget.draws, affordable), least), room))
    draws, steps = list(stored.read(indices)), stored.steps()[:: indices.step]
    # A live report leaves the cores to the chains.
    system = DrawnSystem(spec, manifest.series, draws, usable_cores() if report.final else 1)
    fitted = splits["train"]

    predictions = {name: predict_observations(system, seen, check) for name, seen in splits.items()}
    scored = {name: score(each, measurements.fitted) for name, each in predictions.items()}
    scores = {
        name: each.model_copy(update={"fingerprint": _identify(predictions[name], measurements)[1]})
        for name, each in scored.items()
        if each
    }
    fit = predictions["train"]
    tolerance = attempt(
        "the tolerance check", lambda: check_tolerance(system, fitted, check, draws)
    )
    many = report.spaced(budget.summarised_draws)
    parameters = attempt(
        "its parameters", lambda: summarise_parameters(spec, manifest, stored.read(many))
    )
    charts = attempt(
        "its charts", lambda: [chart(system, measurements, p) for p in _charted(measurements)]
    )
    terms = None
    if spec.model.networks:
        few = DrawnSystem(spec, manifest.series, draws[:: math.ceil(len(draws) / TERM_DRAWS)])
        terms = attempt("its learned terms", lambda: learned_terms(few, fitted))
    correlations = system.correlations()
    residuals = attempt(
        "the residuals",
        lambda: {it.name: measure_residuals(it, correlations.get(it.name)) for it in fit.parts},
    )
    # Under correlated errors, its neighbours would give away the observation that is left out.
    has_loo = report.final and not correlations
    loo = attempt("LOO", lambda: _cross_validate(fit, measurements)) if has_loo else None
    diagnostics = report.diagnostics(
        lambda: trace(system, model_on(device, spec, measurements), fitted, check, steps),
        getattr(spec.sampler, "temperature", 1.0),
        tolerance=tolerance,
        absurd_draws=find_absurd_draws(fit, manifest.chains, steps),
    )
    ending = (
        f", and {sum(each.examples for each in scores.values())} of the "
        f"{len(measurements.held_out)} observations. The initial state is at "
        f"{describe_start(spec.data, measurements.series)}."
    )
    return SeriesEvaluation(
        **report.heading(indices, ending),
        scores=scores,
        diagnostics=diagnostics,
        verdict=judge(
            spec, scores, parameters or {}, len(many), diagnostics, report.final, residuals or {}
        ),
        parameters=parameters or {},
        trajectories=charts or [],
        terms=terms or [],
        loo=loo,
        residuals=residuals or {},
    )


def _within(seen: Observations, budget: Budget) -> Observations:
    """As many observations as the budget allows, with an exact one among them if there is any."""
    series = np.unique(seen.series)
    some = seen.take(np.isin(seen.series, series[choose_rows(len(series), budget.series)]))
    some = some.take(choose_rows(len(some.times), budget.observations))
    return (
        _within(seen.take(seen.sides == 0), budget) if some.sides.all() > seen.sides.all() else some
    )


def _cross_validate(fit: Predictions, measurements: Measurements) -> Loo | None:
    order, fingerprint = _identify(fit, measurements)
    terms = np.hstack([part.log_likelihood() for part in fit.parts])
    return leave_one_out(terms[:, order], fingerprint)


def _identify(fit: Predictions, measurements: Measurements) -> tuple[list[int], str]:
    """An order of the observations, and their fingerprint. Both depend on the table alone."""
    keys = []
    for part in fit.parts:
        for index, time, _, value, side, _ in zip(*(it.tolist() for it in part.seen), strict=True):
            series, column = measurements.series[index], measurements.data.observe[part.name]
            # Rounded, since the time has been counted from a start that a job may choose.
            keys.append(
                (series.whole_name, float(f"{series.start + time:.12g}"), column, value, side)
            )
    order = sorted(range(len(keys)), key=keys.__getitem__)
    return order, hashlib.sha256(json.dumps([keys[row] for row in order]).encode()).hexdigest()


def _charted(measurements: Measurements) -> list[int]:
    """The first few, and among them some with observations that are held out."""
    held = np.unique(measurements.observations.series[measurements.held_out])[:CHARTED_HELD_OUT]
    places = dict.fromkeys([*held.tolist(), *range(len(measurements.series))])
    return sorted(list(places)[:CHARTED_SERIES])
