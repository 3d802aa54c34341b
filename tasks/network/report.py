"""A network's report: its scores on held-out examples, its checks and the verdict on both."""

from dataclasses import dataclass, replace
from functools import partial

from bnode.data.splits import Splits
from bnode.models.network.model import NetworkModel
from bnode.posterior.predict.network.custom_layers import mode_dependent_places
from bnode.posterior.report.builder import ReportBuilder
from bnode.posterior.report.mixing import Traces
from bnode.posterior.report.network.checks import (
    check_tolerance,
    choose_probes,
    find_absurd_draws,
    trace,
)
from bnode.posterior.report.network.draws import ChosenDraws, Subset
from bnode.posterior.report.network.findings import Evidence, judge
from bnode.posterior.report.network.schema import NetworkEvaluation
from bnode.posterior.report.network.scorer import Scorer
from bnode.spec.network.job import Settings
from bnode.spec.sampling import Laplace, Mclmc, Nuts, Optimiser

# Each draw is tried on this many training examples, to see whether it is absurd.
FITTED_EXAMPLES = 200
# The first provisional report comes soon, and each later one looks at twice the draws.
FIRST_DRAWS = 4


@dataclass(frozen=True)
class Budget:
    draws: int
    """How many are scored, over all chains together."""
    examples: int | None
    """How many of each held-out split are scored. None for all."""
    outside_examples: int
    """How many of `data.out_of_distribution` are scored."""
    quantities: int
    """How many predictions are followed along each chain, for R-hat and ESS."""
    traced_draws: int
    """Along how many draws of all chains, where that is cheap: on a GPU, or for a small network."""
    searched_bytes: int = 0
    """How much of the draws is read in search of one that blew up between those that are scored."""


# Neighbouring draws predict nearly alike, so scoring more would cost time and change little.
FINAL = Budget(256, None, 10_000, quantities=1000, traced_draws=1024, searched_bytes=1 << 30)
LIVE = Budget(64, 500, outside_examples=250, quantities=200, traced_draws=0)
# A small dense network is cheap to score, and its draws differ more.
SMALL_NETWORK_DRAWS = 1024
TRACED_OF_A_CHAIN = 16


def assess(
    settings: Settings, model: NetworkModel, splits: Splits, report: ReportBuilder
) -> NetworkEvaluation:
    """`model` takes the weights of one draw after another, so it must be no chain's."""
    live = replace(LIVE, draws=min(LIVE.draws, FIRST_DRAWS << report.earlier_reports))
    budget, labels = FINAL if report.final else live, splits.train.labels
    scored = SMALL_NETWORK_DRAWS if report.final and model.program else budget.draws
    draws = ChosenDraws(report, scored, model, settings.data.batch_size)
    scorer = Scorer(draws, labels, splits.info.sha256 or settings.data.dataset)
    for name, examples in splits.held_out.items():
        if report.final or name == "validation":
            scorer.score(Subset.of(name, examples, budget.examples))
    if splits.out_of_distribution is not None and scorer.scores:
        name = str(settings.data.out_of_distribution)
        outside = Subset.of(name, splits.out_of_distribution, budget.outside_examples)
        report.attempt("the out-of-distribution scores", lambda: scorer.contrast(outside))

    probes = choose_probes(splits, budget.quantities)
    fitted = Subset.of("train", splits.train, FITTED_EXAMPLES)
    tolerance = report.attempt(
        "the tolerance check", lambda: check_tolerance(draws, probes[0].inputs)
    )
    absurd = report.attempt(
        "the check of single draws",
        lambda: find_absurd_draws(draws, fitted, labels, budget.searched_bytes),
    )
    mode_dependent = report.attempt(
        "the check of custom layers",
        lambda: mode_dependent_places(model, fitted.inputs[: settings.data.batch_size]),
    )
    has_chains = not isinstance(settings.sampler, Optimiser | Laplace)
    diagnostics = report.diagnostics(
        partial(_trace, settings, draws, splits, report, budget) if has_chains else None,
        settings.sampler.temperature,
        tolerance=tolerance,
        absurd_draws=absurd,
    )

    fallback = Scorer(draws, labels)
    if not scorer.scores:
        fallback.score(probes[-1])
    is_exact = isinstance(settings.sampler, Mclmc | Nuts)  # These sample in eval mode.
    evidence = Evidence(
        settings,
        model.traits.dropout_places,
        scorer.scores,
        diagnostics,
        report.inputs.divergences,
        report.final,
        training_scores=fallback.scores.get("train"),
        mode_dependent_places=() if is_exact else mode_dependent or (),
    )
    some = f"at most {budget.examples} validation examples"
    heading = report.heading(
        draws.indices, f" and {'every held-out example' if report.final else some}."
    )
    return NetworkEvaluation(
        **heading, scores=scorer.scores, diagnostics=diagnostics, verdict=judge(evidence)
    )


def _trace(
    settings: Settings, scored: ChosenDraws, splits: Splits, report: ReportBuilder, budget: Budget
) -> Traces:
    """Many chains need more draws than a few, and then get fewer predictions to follow."""
    draws, count, sampler = scored, budget.quantities, settings.sampler
    if report.final:
        model = scored.drawn.model
        usual = budget.traced_draws if model.program or model.position.is_cuda else budget.draws
        wanted = max(usual, TRACED_OF_A_CHAIN * sampler.chains)
        count = max(min(count, LIVE.quantities), count * usual // wanted)
        if report.spaced(wanted) != scored.indices:
            draws = ChosenDraws(report, wanted, model, settings.data.batch_size, shuffled=False)
    superchains = sampler.superchains if isinstance(sampler, Mclmc) else 0
    return trace(draws, choose_probes(splits, count), len(splits.train.labels), superchains)
