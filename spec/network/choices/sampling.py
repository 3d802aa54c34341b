"""The sampler and the length of a job that leaves them out, fitted to the time that it has."""

import math
from collections.abc import Iterator

from bnode.spec.document import Document
from bnode.spec.job import Run, RunRequest
from bnode.spec.network.choices.pace import Pace
from bnode.spec.run_length import DEFAULT_SECONDS
from bnode.spec.sampling import (
    AnySampler,
    Ensemble,
    Laplace,
    Mclmc,
    Nuts,
    Optimiser,
    Sghmc,
    WarmStart,
    makes_markov_chains,
)
from bnode.spec.schedules import Cosine
from bnode.spec.section import by_default

# On a GPU: for chains that run within one kernel, and for any others.
KERNEL_SECONDS, GPU_SECONDS = 30.0, 180.0
# More time than this makes the first stage no longer, as the job may well converge sooner.
LONGEST_PLAN_SECONDS = 1800.0
CPU_CHAINS, KERNEL_CHAINS = 4, 16
# With time for fewer moves than this, MCLMC gives way to a sampler of batches, if that is quicker.
LEAST_MOVES = 3000
# Burn-in takes this share of the time, but no more steps than these, which would gain little.
BURN_IN_SHARE = 0.3
MOST_MOVES_ON_CPU, MOST_MOVES_ON_GPU, MOST_NUTS_STEPS = 20_000, 100_000, 500
# A network with fewer than these gets fewer moves, down to a tenth.
USUAL_PARAMETERS = 900
MOST_BATCH_STEPS, MOST_EPOCHS = 10_000, 40
# A burn-in that is shorter than these gets nowhere, and the job says so.
FEW_MOVES, FEW_NUTS_STEPS, FEW_BATCH_STEPS = 500, 50, 200
# MCLMC's moves are grouped, so that its burn-in has about this many steps with metrics.
BURN_IN_STEPS = 500
# Over all chains: the draws of the first report, and those of a run that takes all its time.
FIRST_DRAWS, LAST_DRAWS = 256, 2048
LEAST_DRAWS_OF_A_CHAIN, MOST_CROWDING, LAPLACE_DRAWS = 16, 4, 256
REPORT_SHARE = 0.15
ADAM_MOVES, SMALL_NETWORK_RATE = 1000, 0.01
EVALUATIONS = 100


def time_allowed(run: RunRequest, pace: Pace, sampler: AnySampler | None = None) -> float:
    """`sampler` is None for one that has yet to be chosen."""
    if run.max_seconds or not pace.on_gpu:
        return run.max_seconds or DEFAULT_SECONDS
    in_kernel = pace.is_in_cuda_kernel and isinstance(sampler, Mclmc | None)
    return KERNEL_SECONDS if in_kernel else GPU_SECONDS


def choose_sampler(run: RunRequest, pace: Pace, exact: bool) -> tuple[Document, str]:
    """The sampler, and the reason. `exact` is whether the job allows an exact gradient."""
    chains = KERNEL_CHAINS if pace.is_in_cuda_kernel else CPU_CHAINS
    move = pace.step_seconds(Mclmc(type="mclmc", chains=chains))
    batches = pace.step_seconds(Sghmc(type="sghmc", chains=CPU_CHAINS))
    affordable = move <= max(time_allowed(run, pace) / LEAST_MOVES, batches)
    if exact and pace.is_compiled and affordable:
        reason = f"{chains} chains of mclmc, as the gradient of all the data is cheap"
        return {"type": "mclmc", "chains": chains}, reason
    reason = f"{CPU_CHAINS} chains of sghmc, as the model or the data needs batches"
    return {"type": "sghmc", "chains": CPU_CHAINS}, reason


def choose_length(
    sampler: AnySampler, run: RunRequest, pace: Pace
) -> tuple[AnySampler, RunRequest, str]:
    """Fills in a run that gives no length, and says how. What the run does give is kept."""
    seconds = time_allowed(run, pace, sampler)
    affordable = min(seconds, LONGEST_PLAN_SECONDS) / pace.step_seconds(sampler)
    few, most = _burn_in_bounds(sampler, pace)
    if not makes_markov_chains(sampler):
        steps = _rounded(max(few, min(2 * most, 2 * BURN_IN_SHARE * affordable)))
        burn_in = steps if run.burn_in is None else run.burn_in
        chosen: Document = {"steps": max(steps, (run.burn_in or 0) + (run.thin or 1))}
        if isinstance(sampler, Laplace):
            count = math.ceil(_scored_draws(pace, seconds, LAPLACE_DRAWS) / sampler.chains)
            chosen = {"steps": burn_in + count * (run.thin or 1), "burn_in": burn_in}
        return sampler, run.model_copy(update=chosen), f"{steps:,} steps of descent"

    burn_in = _rounded(max(few / 2, min(most, BURN_IN_SHARE * affordable)))
    grouped = isinstance(sampler, Mclmc) and "substeps" not in sampler.model_fields_set
    if grouped and run.burn_in is None and run.thin is None and not sampler.warm_start:
        substeps = max(1, burn_in // BURN_IN_STEPS)
        sampler = sampler.model_copy(update={"substeps": substeps})
        burn_in, affordable = burn_in // substeps, affordable / substeps
    if run.burn_in is not None:
        burn_in = run.burn_in
    elif warm := sampler.warm_start:
        burn_in += warm.steps or (warm.epochs or 0) * (pace.examples // pace.batch_size)
    draws = _scored_draws(pace, seconds, LAST_DRAWS) / sampler.chains
    first_draws = math.ceil(min(draws, max(LEAST_DRAWS_OF_A_CHAIN, FIRST_DRAWS / sampler.chains)))
    gap = (1 - BURN_IN_SHARE - REPORT_SHARE) * affordable / draws
    # A job with a short burn-in is likely to converge soon, so its first report should come soon.
    thin = run.thin or _rounded(max(gap / MOST_CROWDING, min(gap, burn_in / first_draws)))
    first = max(burn_in // 2, thin * first_draws)
    chosen = {"steps": burn_in + first, "burn_in": burn_in, "thin": thin, "max_seconds": seconds}
    words = (
        f"{burn_in:,} steps of burn-in and {first:,} of sampling, then more until it converges or "
        f"{seconds:g} s are spent"
    )
    return sampler, run.model_copy(update=chosen | {"until": "converged"}), words


def with_warm_start(
    sampler: AnySampler, run: RunRequest, steps: int, *, is_small: bool
) -> AnySampler:
    """MCLMC begins with a descent by Adam, which finds a mode far sooner than it would itself."""
    if not isinstance(sampler, Mclmc) or sampler.warm_start:
        return sampler
    burn_in = steps // 2 if run.burn_in is None else min(run.burn_in, steps)
    if not (count := min(math.ceil(ADAM_MOVES / sampler.substeps), burn_in // 4)):
        return sampler
    rate: Document = {"step_size": SMALL_NETWORK_RATE} if is_small else {}
    return sampler.model_copy(update={"warm_start": WarmStart(steps=count, **rate)})


def with_ensemble_rate(sampler: AnySampler, *, is_small: bool) -> AnySampler:
    """At Adam's usual rate, a small network takes its hardest examples for noise."""
    if not (isinstance(sampler, Ensemble) and is_small):
        return sampler
    return by_default(sampler, step_size=Cosine(type="cosine", initial=SMALL_NETWORK_RATE))


def time_warnings(sampler: AnySampler, run: Run, pace: Pace) -> Iterator[str]:
    """Says at once if a job with a limit on its time cannot get anywhere within it."""
    if run.max_seconds is None or isinstance(sampler, Optimiser):
        return
    few, step = _burn_in_bounds(sampler, pace)[0], pace.step_seconds(sampler)
    if (needed := max(run.burn_in, few / BURN_IN_SHARE) * step) > run.max_seconds:
        yield (
            f"The job is unlikely to get anywhere in its {run.max_seconds:g} s, as it needs about "
            f"{_rounded(needed):,} s to begin sampling properly. Raise run.max_seconds, "
            f"{'' if pace.on_gpu else 'use a GPU, '}or shrink the model."
        )


def _burn_in_bounds(sampler: AnySampler, pace: Pace) -> tuple[float, float]:
    """The steps that are too few for a burn-in, and those that are enough."""
    if isinstance(sampler, Mclmc):
        most = MOST_MOVES_ON_GPU if pace.is_in_cuda_kernel else MOST_MOVES_ON_CPU
        most = round(most * min(1, max(0.1, pace.parameters / USUAL_PARAMETERS)))
        return FEW_MOVES / sampler.substeps, most / sampler.substeps
    if isinstance(sampler, Nuts):
        return FEW_NUTS_STEPS, MOST_NUTS_STEPS
    return FEW_BATCH_STEPS, max(MOST_BATCH_STEPS, MOST_EPOCHS * pace.examples / pace.batch_size)


def _scored_draws(pace: Pace, seconds: float, wanted: int) -> float:
    """Fewer than are wanted, if the report would otherwise take more than its share of the time."""
    affordable = REPORT_SHARE * seconds / pace.scoring_seconds()
    return wanted if affordable >= FIRST_DRAWS else max(8, affordable)


def _rounded(count: float) -> int:
    """To two digits, and at least 1."""
    return max(1, round(float(f"{count:.2g}")))
