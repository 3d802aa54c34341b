"""How much too wide a chain's draws are, judged from where the chain ended."""

import math
from collections.abc import Callable

import numpy as np

from bnode.data.arrays import Examples
from bnode.posterior.report.mixing import MIN_BULK_ESS
from bnode.samplers.adaptation.heating import inflation
from bnode.solvers import SolverError
from bnode.spec.network.job import JobSpec
from bnode.training.chains.graph import GraphChains
from bnode.training.chains.graph_chain import Chain
from bnode.training.chains.interruption import BrokenOffError
from bnode.training.chains.streams import on_work_stream
from bnode.training.randomness import survey_generator
from bnode.training.tuning.probe import Probe
from bnode.training.tuning.sampler_setup import Dynamics
from bnode.training.tuning.survey import Survey

# The noise is measured on a batch for every so many steps, so that a short run stays short.
STEPS_PER_BATCH, MIN_BATCHES, MAX_BATCHES = 20, 4, 64
SAMPLED_DRAWS = 256


def measure_widenings(
    spec: JobSpec, lockstep: GraphChains, train: Examples, should_stop: Callable[[], bool]
) -> list[float | None] | None:
    """For each chain, its draws' deviation over the posterior's, where that ratio is largest.

    A chain whose steps are unstable there has None. The whole is None if the job was stopped,
    or is too short for the measurement to be worth its cost.
    """
    if spec.run.steps * spec.sampler.chains <= MIN_BULK_ESS:  # No verdict passes so few draws.
        return None

    def check_for_stop() -> None:
        if should_stop():
            raise BrokenOffError

    dynamics, widenings = lockstep.dynamics, []
    try:
        for number, chain in enumerate(lockstep.chains):
            probe = Probe(chain.network, train, spec.data.augment, dynamics.plan.piece_examples)
            probe.check_for_stop = check_for_stop
            random = survey_generator(spec.run.seed, number, spec.run.steps)
            survey = Survey(probe, dynamics.plan, chain.position, dynamics.prior_curvature, random)
            with on_work_stream(lockstep.device):
                widenings.append(_widening(spec, dynamics, chain, survey))
    except BrokenOffError:
        return None
    return widenings


def _widening(spec: JobSpec, dynamics: Dynamics, chain: Chain, survey: Survey) -> float | None:
    batches = int(np.clip(spec.run.steps // STEPS_PER_BATCH, MIN_BATCHES, MAX_BATCHES))
    anchor = chain.tuner.anchor if chain.tuner else None
    try:
        direction = survey.worst_direction(chain.preconditioner(), anchor, batches)
    except (FloatingPointError, SolverError):
        return None
    kept, kernel = spec.kept_steps, dynamics.langevin_kernel()
    steps = kept[:: math.ceil(len(kept) / SAMPLED_DRAWS)]
    sizes = [dynamics.step_size(step) * chain.step_factor for step in steps]
    variance = float(np.mean([inflation(kernel, size, direction) for size in sizes]))
    return math.sqrt(variance) if variance < math.inf else None
