"""How much too wide a chain's draws are, judged from where the chain ended."""

import math

import numpy as np

from bnode.data.arrays import Examples
from bnode.posterior.report.inputs import Check
from bnode.posterior.report.mixing import MIN_BULK_ESS
from bnode.samplers.adaptation.heating import inflation
from bnode.solvers import SolverError
from bnode.training.chains.graph_chain import GraphChain
from bnode.training.chains.group import ChainGroup
from bnode.training.chains.streams import on_work_stream
from bnode.training.tuning.plan import SamplingPlan
from bnode.training.tuning.survey import Probe, Survey

# The noise is measured on a batch for every so many steps, so that a short run stays short.
STEPS_PER_BATCH, MIN_BATCHES, MAX_BATCHES = 20, 4, 64
SAMPLED_DRAWS = 256


def measure_widenings(
    group: ChainGroup, train: Examples, check: Check
) -> list[float | None] | None:
    """For each chain, its draws' deviation over the posterior's, where that ratio is largest.

    A chain whose steps are unstable there has None. The whole is None if the job is too short for
    the measurement to be worth its cost.
    """
    plan, widenings = group.plan, []
    if plan.run.steps * plan.sampler.chains <= MIN_BULK_ESS:  # No verdict passes so few draws.
        return None
    for number, chain in enumerate(group.chains):
        probe = Probe(plan, chain.model, train)
        probe.check, probe.repeats = check, chain.repeats
        with on_work_stream(group.device):
            survey = Survey(probe, chain.model.position, number, plan.run.steps)
            widenings.append(_widening(plan, chain, survey))
    return widenings


def _widening(plan: SamplingPlan, chain: GraphChain, survey: Survey) -> float | None:
    batches = int(np.clip(plan.run.steps // STEPS_PER_BATCH, MIN_BATCHES, MAX_BATCHES))
    anchor = chain.tuner.anchor if chain.tuner else None
    try:
        direction = survey.worst_direction(chain.preconditioner(), anchor, batches)
    except (FloatingPointError, SolverError):
        return None
    kept, kernel = plan.kept_steps, plan.langevin_kernel()
    steps = kept[:: math.ceil(len(kept) / SAMPLED_DRAWS)]
    sizes = [plan.step_size(step) * chain.step_factor for step in steps]
    variance = float(np.mean([inflation(kernel, size, direction) for size in sizes]))
    return math.sqrt(variance) if variance < math.inf else None
