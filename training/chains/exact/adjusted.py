"""MCLMC with a Metropolis test after each step, so that the step size does not bias its draws.

The method is that of blackjax's `adjusted_mclmc`, but a chain keeps most of its direction from
one step to the next. The kernel follows `MCLMC.adjusted_step`.
"""

import math

from bnode.samplers.mcmc.mclmc import ADJUSTED_MEMORY, DIVERGENT_ERROR, LEAST_FACTOR, MOST_FACTOR
from bnode.solvers.runtime.jit import inlined
from bnode.training.chains.exact.compiled import (
    ChainRows,
    Floats,
    LogDensity,
    Plan,
    Work,
    length_of,
    move_once,
    stir,
    write_noise,
)

METRICS = 5
"""Those of `advance_chain`, and then 1 if the step was accepted."""


@inlined
def advance_adjusted(
    log_density: LogDensity[Work],
    work: Work,
    chain: ChainRows,
    plan: Plan,
    metrics: Floats,
    spare: Floats,
) -> None:
    """As `advance_chain`, but each step's moves are accepted or rejected together."""
    done, substeps, limit = plan
    count, usual = len(chain.position), chain.step_size[0]
    for step in range(len(metrics)):
        write_noise(~chain.key[0], done + step, spare[2, :2])
        share, chance = math.erfc(spare[2, 0] / 2**0.5) / 2, math.erfc(spare[2, 1] / 2**0.5) / 2
        for at in range(count):
            spare[3, at], spare[4, at] = chain.position[at], chain.gradient[at]
            spare[5, at] = chain.velocity[at]
        before, change, errors, moves = chain.log_density[0], 0.0, 0.0, 0
        chain.step_size[0] = size = usual * MOST_FACTOR * (LEAST_FACTOR / MOST_FACTOR) ** share
        while moves < substeps and abs(change) <= DIVERGENT_ERROR:
            error = move_once(log_density, work, chain, DIVERGENT_ERROR, spare)
            errors += (error if abs(error) <= limit else limit) ** 2 / count
            change += error if abs(error) <= DIVERGENT_ERROR else math.inf
            moves += 1
        chain.step_size[0], diverged = usual, abs(change) > DIVERGENT_ERROR
        accepted = not diverged and change < -math.log(chance)
        if not accepted:
            chain.log_density[0] = before
            for at in range(count):
                chain.position[at], chain.gradient[at] = spare[3, at], spare[4, at]
                chain.velocity[at] = -spare[5, at]
        write_noise(chain.key[0], (done + step) * substeps, spare[2])
        kept = math.exp(-substeps * size / (ADJUSTED_MEMORY * chain.memory[0]))
        stir(chain.velocity, kept, spare[2])
        chain.totals[0] += errors
        chain.totals[1] += diverged
        metrics[step, 0], metrics[step, 1] = chain.log_density[0], length_of(chain.gradient)
        metrics[step, 2], metrics[step, 3], metrics[step, 4] = errors, diverged, accepted
