"""Makes a job's report from its draws: scores, diagnostics and the verdict on both."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch

from bnode.data.arrays import Examples
from bnode.data.splits import Splits
from bnode.posterior.predict.network.custom_layers import mode_dependent_places
from bnode.posterior.predict.predictions import Floats
from bnode.posterior.report.mixing import measure_mixing, measure_temperature
from bnode.posterior.report.network.checks import (
    check_tolerance,
    choose_probes,
    find_absurd_draws,
    trace,
)
from bnode.posterior.report.network.draws import ChosenDraws, StoppedError, Subset
from bnode.posterior.report.network.findings import Evidence, judge
from bnode.posterior.report.network.schema import NetworkEvaluation
from bnode.posterior.report.network.scorer import Scorer
from bnode.posterior.report.schema import Diagnostics, Divergence, Scope
from bnode.posterior.storage.stored_draws import StoredDraws
from bnode.spec.network.job import JobSpec
from bnode.spec.sampling import Optimiser
from bnode.training.observer import Observer

# The findings that also become warnings of the job, and so travel with its downloaded draws.
WARNINGS = ("worse_than_blind", "absurd_draws", "stuck_draws", "check_failed")
# Each draw is tried on this many training examples, to see whether it is absurd.
FITTED_EXAMPLES = 200

Result = TypeVar("Result")
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Budget:
    final: bool
    """Only a final report sees the test split, so that nobody tunes on it by watching."""
    draws: int
    """Over all chains together."""
    examples: int | None
    """Of each held-out split."""
    out_of_distribution_examples: int
    quantities: int
    searched_bytes: int = 0
    """How much of the draws is read in search of one that blew up between those that are scored."""


# Neighbouring draws predict nearly alike, so scoring more would cost time and change little.
FINAL = Budget(
    final=True,
    draws=256,
    examples=None,
    out_of_distribution_examples=10_000,
    quantities=1000,
    searched_bytes=1 << 30,
)


@dataclass(frozen=True)
class ReportInputs:
    """What a report needs beside a job's own data and draws."""

    out_of_distribution: Examples | None = None
    """From `data.out_of_distribution`."""
    kinetic_temperatures: Floats | None = None
    """At kept steps, shaped [chain, draw]."""
    divergences: Sequence[Divergence] = ()
    widenings: list[float | None] | None = None
    """For `Diagnostics.widenings`."""


def evaluate(
    spec: JobSpec,
    splits: Splits,
    device: torch.device,
    stored: StoredDraws,
    observer: Observer,
    circumstances: ReportInputs | None = None,
) -> NetworkEvaluation | None:
    """The final report. None if it is stopped, or if the chain was before its first draw."""
    if not stored.count:
        return None
    draws = ChosenDraws(spec, stored, device, FINAL.draws, observer.should_stop)
    try:
        evaluation = assess(draws, splits, circumstances or ReportInputs(), FINAL)
    except StoppedError:
        return None
    for finding in evaluation.verdict.findings:
        if finding.code in WARNINGS:
            observer.warn(f"{finding.message} {finding.advice}")
    return evaluation


def assess(
    draws: ChosenDraws, splits: Splits, circumstances: ReportInputs, budget: Budget
) -> NetworkEvaluation:
    spec, failures = draws.spec, list[str]()

    def attempt(what: str, check: Callable[[], Result]) -> Result | None:
        """Sound draws are not lost for a check that could not be made."""
        try:
            return check()
        except StoppedError:
            raise
        except Exception as error:
            logger.exception("The report lacks %s", what)
            failures.append(f"The report lacks {what}: {str(error).rstrip('.') or repr(error)}.")
            return None

    scorer = Scorer(draws, splits.train.labels)
    for name, examples in splits.held_out.items():
        if budget.final or name == "validation":
            scorer.score(Subset.of(name, examples, budget.examples))
    if circumstances.out_of_distribution is not None and scorer.scores:
        name, limit = str(spec.data.out_of_distribution), budget.out_of_distribution_examples
        out_of_distribution = Subset.of(name, circumstances.out_of_distribution, limit)
        attempt("the out-of-distribution scores", lambda: scorer.contrast(out_of_distribution))

    probes, mixing, temperature = choose_probes(splits, budget.quantities), None, None
    if not isinstance(spec.sampler, Optimiser):
        total = len(splits.train.labels)
        mixing = attempt("R-hat and ESS", lambda: measure_mixing(trace(draws, probes, total)))
    if (readings := circumstances.kinetic_temperatures) is not None:
        target = spec.sampler.temperature
        temperature = attempt("the temperature", lambda: measure_temperature(readings, target))
    tolerance = attempt("the tolerance check", lambda: check_tolerance(draws, probes[0].inputs))
    fitted, labels = Subset.of("train", splits.train, FITTED_EXAMPLES), splits.train.labels
    absurd = attempt(
        "the check of single draws",
        lambda: find_absurd_draws(draws, fitted, labels, budget.searched_bytes),
    )
    mode_dependent = attempt(
        "the check of custom layers",
        lambda: mode_dependent_places(spec, draws.drawn.network, fitted.inputs),
    )
    diagnostics = Diagnostics(
        mixing=mixing,
        kinetic_temperature=temperature,
        widenings=circumstances.widenings,
        tolerance=tolerance,
        absurd_draws=absurd,
        failures=failures,
    )

    fallback = Scorer(draws, labels)
    if not scorer.scores:
        fallback.score(probes[-1])
    evidence = Evidence(
        spec,
        splits.info.input_shape,
        scorer.scores,
        diagnostics,
        circumstances.divergences,
        budget.final,
        training_scores=fallback.scores.get("train"),
        mode_dependent_places=mode_dependent or (),
    )
    return NetworkEvaluation(
        final=budget.final,
        scope=_scope(draws, budget),
        draws=len(draws.indices),
        thin=draws.indices.step,
        scores=scorer.scores,
        diagnostics=diagnostics,
        verdict=judge(evidence),
    )


def _scope(draws: ChosenDraws, budget: Budget) -> Scope:
    stored, chains = draws.stored, draws.manifest.chains
    step = stored.steps()[-1]
    used = f"from {len(draws)} of the {chains * stored.count} draws kept up to step {step}"
    description = f"Final, {used} and every held-out example."
    if not budget.final:
        description = f"Provisional, {used} and at most {budget.examples} validation examples."
    return Scope(step=step, draws=stored.count, chains=chains, description=description)
