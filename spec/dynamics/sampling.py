"""The sampler of a dynamics job and the length of its run, where the job leaves them out."""

import math
from collections.abc import Container, Iterator
from statistics import median

from bnode.spec.document import Document
from bnode.spec.dynamics.dataset import SeriesSummary
from bnode.spec.dynamics.job import SeriesRequest, SeriesSampler
from bnode.spec.dynamics.model import SeriesModel
from bnode.spec.dynamics.placing import MOST_SOLVES, place
from bnode.spec.job import Run, RunRequest
from bnode.spec.run_length import DEFAULT_SECONDS, settle_run
from bnode.spec.sampling import Mclmc, Nuts
from bnode.spec.section import FieldError, by_default
from bnode.spec.timeline import Timeline

# Up to these many parameters, SGHMC is not the default, NUTS has a dense mass, and it may have one.
SMALL_MODEL, FEW_PARAMETERS, MAX_DENSE = 2000, 30, 2000
NUTS_STEPS, STOCHASTIC_STEPS, MIN_ADAPTATION_STEPS = 2000, 20_000, 100
# Among a network's weights nearly every tree grows to its limit.
NETWORK_STEPS, NETWORK_DEPTH = 1000, 8
# With larger steps, a population's would often have to be refined.
POPULATION_ACCEPTANCE = 0.87
# A pilot run comes before a population's burn-in, which then needs only one of so many parts.
POPULATION_BURN_IN_PARTS = 4
# A small model keeps this many times the usual draws, which is enough for the strictest verdict.
SMALL_MODEL_DRAWS_FACTOR = 10

# A `sampler` with no type and any other key is meant for NUTS.
MCLMC_KEYS = {"chains", "substeps", "energy_error"}
# MCLMC tunes itself once a step. A step of the most moves is worth about one of NUTS.
MCLMC_BURN_IN, MOST_SUBSTEPS = 250, 128
# Its burn-in takes this share of the time if it can. The first report has so many draws.
BURN_IN_SHARE, FIRST_DRAWS = 0.35, 125
# The warm start takes about as long as this many moves.
WARM_START_MOVES = 500
# For one gradient on one of two cores: the seconds of a solver's step, and of each weight in it.
STEP_SECONDS, WEIGHT_SECONDS, CORES = 3e-6, 2.2e-8, 2
# On a GPU: the seconds of a solver's step in one gradient, and of the rest of a move.
GPU_STEP_SECONDS, GPU_MOVE_SECONDS = 3e-5, 2e-4
# The steps of a solve: at the least, and for each deviation by which its observations move.
LEAST_SOLVER_STEPS, STEPS_A_DEVIATION = 10, 1.5


def usual_sampler(
    request: SeriesRequest, model: SeriesModel, series: int, written: Document
) -> Document:
    """The `sampler` section, given the keys that were `written` in it without a type."""
    # NUTS moves a population's series apart from each other, however many they are.
    coupled = model.parameter_count(series) - series * len(model.variations)
    if coupled > SMALL_MODEL or request.data.batch_size:
        return {"type": "sghmc", "chains": 4} | written
    if model.networks and not model.variations and written.keys() <= MCLMC_KEYS:
        return {"type": "mclmc"} | written
    if "step_size" in written:
        message = (
            "The default sampler finds its own: remove this, or set sampler.type, as to sghmc."
        )
        raise FieldError("sampler.step_size", message)
    return {"type": "nuts"} | written


def settle_sampling(
    request: SeriesRequest,
    model: SeriesModel,
    info: SeriesSummary,
    written: Container[str],
    has_gpu: bool,
) -> tuple[SeriesSampler, Run]:
    """`written` holds the keys of `run` that came from the user. Raises a FieldError."""
    sampler = request.sampler
    assert sampler is not None
    run = request.run.model_copy(update={"device": place(request.run.device, sampler, model, info)})
    parameters = model.parameter_count(len(info.series))
    _check(request, sampler, len(info.series), bool(info.data.window))
    if isinstance(sampler, Mclmc):
        _check_mclmc(sampler, model, parameters)
        sampler, run = _plan_mclmc(
            sampler,
            run,
            _move_seconds(model, info, sampler.chains, _is_on_gpu(run.device, has_gpu)),
        )
    elif isinstance(sampler, Nuts):
        sampler, run = _settle_nuts(sampler, model, parameters), _plan_nuts(run, model)
    steps = run.steps or max(
        _stochastic_steps(run, sampler.chains, model, info), 2 * (run.burn_in or 0)
    )
    settled = settle_run(run, Timeline(sampler, steps), written)
    if not run.thin and parameters <= SMALL_MODEL:
        thin = math.ceil(settled.thin / SMALL_MODEL_DRAWS_FACTOR)
        settled = settled.model_copy(update={"thin": thin})
    return sampler, settled


def sampling_warnings(
    sampler: SeriesSampler, run: Run, model: SeriesModel, info: SeriesSummary, has_gpu: bool
) -> Iterator[str]:
    if isinstance(sampler, Nuts | Mclmc) and run.burn_in < MIN_ADAPTATION_STEPS:
        yield (
            f"{sampler.type.upper()} tunes itself during burn-in, and {run.burn_in} steps are too "
            f"few for that: raise run.burn_in to {MIN_ADAPTATION_STEPS} or more."
        )
    if isinstance(sampler, Mclmc) and run.max_seconds:
        moves = WARM_START_MOVES + run.burn_in * sampler.substeps
        on_gpu = _is_on_gpu(run.device, has_gpu)
        needed = moves * _move_seconds(model, info, sampler.chains, on_gpu)
        if needed > run.max_seconds:
            yield (
                f"The job will overrun its {run.max_seconds:g} s, as its first draw is about "
                f"{float(f'{needed:.2g}'):,.0f} s away on {'a GPU' if on_gpu else 'two cores'}. "
                "Fit less to finish sooner."
            )


def _check(request: SeriesRequest, sampler: SeriesSampler, series: int, windows: bool) -> None:
    run, batch_size = request.run, request.data.batch_size
    if batch_size and batch_size > series:
        parts = "windows" if windows else "series"
        message = f"A batch is of whole {parts}, and there are {series}: lower this."
        raise FieldError("data.batch_size", message)
    if batch_size and isinstance(sampler, Nuts | Mclmc):
        message = f"{sampler.type.upper()} needs all the data: remove this, or use sghmc."
        raise FieldError("data.batch_size", message)
    if sampler.warm_start:
        message = "A dynamics job always has a warm start of its own: remove this."
        raise FieldError("sampler.warm_start", message)
    if run.epochs:
        raise FieldError("run.epochs", "A dynamics job counts steps: give run.steps instead.")
    if run.evaluate_every:
        message = "A dynamics job is scored in its report, also while it runs: remove this."
        raise FieldError("run.evaluate_every", message)


def _settle_nuts(sampler: Nuts, model: SeriesModel, parameters: int) -> Nuts:
    if sampler.mass == "dense" and parameters > MAX_DENSE:
        message = f"This is for up to {MAX_DENSE:,} parameters, not {parameters:,}: use diagonal."
        raise FieldError("sampler.mass", message)
    if model.networks:
        sampler = by_default(sampler, max_depth=NETWORK_DEPTH)
    if model.variations:
        return by_default(sampler, target_acceptance=POPULATION_ACCEPTANCE)
    mass = "dense" if parameters <= FEW_PARAMETERS else "diagonal"
    return sampler.model_copy(update={"mass": mass}) if sampler.mass == "auto" else sampler


def _plan_nuts(run: RunRequest, model: SeriesModel) -> RunRequest:
    usual = NETWORK_STEPS if model.networks else NUTS_STEPS
    chosen = {"steps": run.steps or max(usual, 2 * (run.burn_in or 0)), "thin": run.thin or 1}
    if model.variations and not run.steps and run.burn_in is None:
        chosen["burn_in"] = usual // POPULATION_BURN_IN_PARTS
    return run.model_copy(update=chosen)


def _check_mclmc(sampler: Mclmc, model: SeriesModel, parameters: int) -> None:
    if model.variations or parameters < 2:
        what = "a population" if model.variations else "a single parameter"
        raise FieldError("sampler.type", f"mclmc cannot sample {what}: use nuts.")
    if sampler.temperature != 1:
        raise FieldError("sampler.temperature", "In a dynamics job, mclmc has none: use sghmc.")


def _plan_mclmc(sampler: Mclmc, run: RunRequest, move_seconds: float) -> tuple[Mclmc, RunRequest]:
    """A run with no length goes on until it converges, or its time is spent."""
    thin = run.thin or 1
    if run.steps:
        return by_default(sampler, substeps=MOST_SUBSTEPS), run.model_copy(update={"thin": thin})
    seconds = run.max_seconds or DEFAULT_SECONDS
    moves = BURN_IN_SHARE * seconds / move_seconds
    sampler = by_default(sampler, substeps=min(max(1, int(moves / MCLMC_BURN_IN)), MOST_SUBSTEPS))
    burn_in = MCLMC_BURN_IN if run.burn_in is None else run.burn_in
    chosen = {"steps": burn_in + FIRST_DRAWS * thin, "burn_in": burn_in, "thin": thin}
    return sampler, run.model_copy(update=chosen | {"until": "converged", "max_seconds": seconds})


def _stochastic_steps(run: RunRequest, chains: int, model: SeriesModel, info: SeriesSummary) -> int:
    """Half of them are burn-in, which no deadline cuts short. So they have to fit the time."""
    if not run.max_seconds:
        return STOCHASTIC_STEPS
    # Like a move, a step takes two gradients of its batch. The anchors come to one more.
    share = (info.data.batch_size or len(info.series)) / len(info.series)
    step_seconds = 1.5 * share * _move_seconds(model, info, chains, on_gpu=False)
    affordable = int(2 * BURN_IN_SHARE * run.max_seconds / step_seconds)
    return min(max(2 * MIN_ADAPTATION_STEPS, affordable), STOCHASTIC_STEPS)


def _is_on_gpu(device: str, has_gpu: bool) -> bool:
    return has_gpu if device == "auto" else device != "cpu"


def _move_seconds(model: SeriesModel, info: SeriesSummary, chains: int, on_gpu: bool) -> float:
    """A guess at the time of one move of all chains. The solver stops wherever an input bends."""
    pace = max(seen.pace for seen in info.magnitudes.values())
    steps = [
        max(
            LEAST_SOLVER_STEPS + STEPS_A_DEVIATION * pace * series.span,
            *(len(knots.times) for knots in series.inputs.values()),
            len(series.doses),
        )
        for series in info.series
    ]
    if info.data.window:  # What is held out makes a few of them long, and is not fitted.
        steps = [median(steps)] * len(steps)
    if on_gpu:
        turns = math.ceil(chains * len(steps) / MOST_SOLVES)
        return GPU_MOVE_SECONDS + 2 * turns * max(steps) * GPU_STEP_SECONDS
    step_seconds = STEP_SECONDS + model.weight_count * WEIGHT_SECONDS
    return 2 * math.ceil(chains / CORES) * sum(steps) * step_seconds
