"""Which dynamics jobs a GPU can run, which it runs sooner, and the memory that they need there."""

import math

from bnode.spec.dynamics.dataset import SeriesSummary
from bnode.spec.dynamics.doses import count_doses
from bnode.spec.dynamics.expression import TIME, Call, Name, Node, parse
from bnode.spec.dynamics.job import SeriesSampler
from bnode.spec.dynamics.model import Dosing, SeriesModel
from bnode.spec.sampling import Mclmc, Nuts
from bnode.spec.section import FieldError

# A warp's lanes hold the states, the observed values, and the time with the inputs.
LANES = 32
# The values and their gradients lie in 48 kB of shared memory, with the model's constants.
MAX_PARAMETERS = 2500
# A GPU's solve takes several times as long as a core's, so it pays once a core would have this
# many to do for one gradient of all chains: with a network, and without one.
NETWORK_SOLVES, PLAIN_SOLVES = 8, 128
# A host with a GPU usually has so many cores.
HOST_CORES = 16
# More solves than fill a large GPU, or than have this much room for their tapes, wait their turn.
MOST_SOLVES, TAPE_BYTES = 2048, 512 << 20
VALUE_BYTES = 8
# MCLMC's state, the tuner's, a step's temporaries, and the draws on their way out.
POSITION_COPIES, FIXED_BYTES = 60, 64 << 20


def place(device: str, sampler: SeriesSampler, model: SeriesModel, info: SeriesSummary) -> str:
    """The job's `run.device`. `auto` stays only where a GPU is quicker. Raises a FieldError."""
    obstacle = gpu_obstacle(sampler, model, info)
    if device == "auto":
        solves = len(info.series) * math.ceil(sampler.chains / HOST_CORES)
        return "cpu" if obstacle or solves < solves_a_core(model) else device
    if obstacle and device != "cpu":
        raise FieldError("run.device", f"On a GPU, {obstacle}: use auto or cpu.")
    return device


def solves_a_core(model: SeriesModel) -> int:
    """How many solves take a core as long as they take a GPU."""
    return NETWORK_SOLVES if model.networks else PLAIN_SOLVES


def gpu_obstacle(sampler: SeriesSampler, model: SeriesModel, info: SeriesSummary) -> str | None:
    """What keeps the job from a GPU, as a clause, or None if nothing does."""
    sizes = len(model.states), len(info.data.observe), 1 + len(info.data.inputs)
    doses = [dose for series in info.series for dose in series.doses]
    moving = {
        name
        for name, each in info.data.inputs.items()
        if each.interpolation != "previous"
        and any(len(series.inputs[name].times) > 1 for series in info.series)
    }
    obstacles = {
        "a dynamics job samples with mclmc or nuts": not isinstance(sampler, Mclmc | Nuts),
        "there is no stiff method": model.solver.method == "rodas5p",
        "a state may have no lag or other key under dosing": any(
            it.dosing != Dosing() for it in model.states.values()
        ),
        "a dose may have no steady state or reset": any(
            it.steady_state or it.reset for it in doses
        ),
        f"a model has up to {LANES} states, and fewer inputs": max(sizes) > LANES,
        f"a model has up to {MAX_PARAMETERS:,} parameters beside those that vary": (
            _shared_count(model, info) > MAX_PARAMETERS
        ),
        "a rate is linear in the time and the inputs, outside its networks": _may_pulse(
            model, {TIME, *moving}
        ),
    }
    return next((clause for clause, applies in obstacles.items() if applies), None)


def _shared_count(model: SeriesModel, info: SeriesSummary) -> int:
    return model.parameter_count(series := len(info.series)) - series * len(model.variations)


def _may_pulse(model: SeriesModel, timed: set[str]) -> bool:
    """Whether a rate has a term of time that the CPU's solver might watch for a pulse or a kink."""
    moving: dict[Node, bool] = {}

    def moves(node: Node) -> bool:
        """With the time or an input, and not only through a network."""
        if node not in moving:
            match node:
                case Name(name) if name in model.quantities:
                    moving[node] = moves(parse(model.quantities[name].value))
                case Call(name, arguments) if name not in model.networks:
                    moving[node] = any(map(moves, arguments))
                case _:
                    moving[node] = isinstance(node, Name) and node.name in timed
        return moving[node]

    def is_linear(call: Call) -> bool:
        if call.name in ("+", "-") or call.name in model.networks or not moves(call):
            return True
        left, *others = map(moves, call.arguments)
        return not any(others) if call.name == "/" else call.name == "*" and left != any(others)

    nodes = model.reach(*(state.rate for state in model.states.values()))
    return not all(is_linear(node) for node in nodes if isinstance(node, Call))


def tape_values(steps: int, states: int, observations: int) -> int:
    """What one solve keeps for its adjoint: three values and the state of each step, and more."""
    return steps * (3 + states) + 2 * observations


def solves_at_once(chains: int, series: int, tape_values: int) -> int:
    """As many for each chain, and at least one."""
    most = min(MOST_SOLVES, TAPE_BYTES // (VALUE_BYTES * tape_values))
    return chains * max(1, min(series, most // chains))


def gpu_memory_bytes(chains: int, model: SeriesModel, info: SeriesSummary) -> int:
    """An estimate of the metric `gpu_peak_bytes`."""
    series, parameters = len(info.series), model.parameter_count(len(info.series))
    pieces = max(
        sum(len(it.times) for it in each.inputs.values()) + 2 * count_doses(each.doses, each.span)
        for each in info.series
    )
    steps = model.solver.steps_for(1.0) + 2 * (1 + pieces)
    tape = tape_values(steps, len(model.states), info.most_times * len(info.data.observe))
    # The warm start's solves take at most as much again.
    solves = 2 * solves_at_once(chains, series, tape) * (tape + _shared_count(model, info))
    return FIXED_BYTES + VALUE_BYTES * (solves + POSITION_COPIES * chains * parameters)
