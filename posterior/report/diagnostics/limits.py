"""The R-hat and the ESS that a verdict asks for, which tighten as there are more draws.

With about a thousand draws of four chains they reach those of Vehtari et al. (2021): an R-hat under
1.01, and a bulk and a tail ESS of 100 a chain. Fewer draws could not meet these, even if exact.
"""

import math
from typing import NamedTuple

STRICT_RHAT, STRICT_ESS_OF_A_CHAIN = 1.01, 100
# The limits for this many draws in all, or fewer. With an ESS of 100, the Monte Carlo error of a
# mean is a tenth of the posterior's deviation.
FEW_DRAWS, LOOSE_RHAT, MIN_BULK_ESS, MIN_TAIL_ESS = 256, 1.05, 100, 50
# Where chance alone nears the limit on R-hat, that limit is this many deviations of chance.
CHANCE_DEVIATIONS = 5


class Limits(NamedTuple):
    rhat: float
    ess_bulk: int
    ess_tail: int


def limits_for(chains: int, draws: int) -> Limits:
    """The limits for statistics that were worked out from so many draws of each chain."""
    plenty = max(1, chains * draws / FEW_DRAWS)
    strict_ess = STRICT_ESS_OF_A_CHAIN * chains
    return Limits(
        rhat=max(STRICT_RHAT, 1 + (LOOSE_RHAT - 1) / plenty, _chance_rhat(chains, draws)),
        ess_bulk=min(strict_ess, round(MIN_BULK_ESS * plenty)),
        ess_tail=min(strict_ess, round(MIN_TAIL_ESS * plenty)),
    )


def _chance_rhat(chains: int, draws: int) -> float:
    """Of m parts of n independent draws, R-hat ≈ 1 + (χ²ₘ₋₁ / (m − 1) − 1) / 2(n − 1)."""
    parts = 2 * max(chains, 2)
    deviation = math.sqrt(2 / (parts - 1)) / (2 * max(1, chains * draws // parts - 1))
    return 1 + CHANCE_DEVIATIONS * deviation
