"""How many solver steps a forecast may take, so that a hopeless one is refused at once."""

import math

import numpy as np

from bnode.solvers.dynamics.system import System
from bnode.solvers.errors import Status
from bnode.spec.dynamics.model import MAX_STEPS

# A step's cost is counted in steps of a small system, which has about this many instructions. A
# multiplication by a network's weight costs this share of an instruction.
SMALL_SYSTEM, WEIGHT_COST = 30, 0.1


class TooFarError(Exception):
    """A forecast's solves need more steps than they are allowed."""


class StepAllowance:
    """Steps that a forecast's draws earn one after another, and share.

    A draw may run ahead of its share by a fixed amount. So one slow draw does no harm, while a
    forecast whose every draw is too slow is found out in a second or so.
    """

    def __init__(self, system: System, draws: int, total: float = math.inf) -> None:
        """`total` is for all draws together, in steps of a small system."""
        code = system.field.code
        weights = int(code["count"] @ code["fan_in"])
        cost = max(1, (len(code) + WEIGHT_COST * weights) / SMALL_SYSTEM)
        self.each = math.ceil(min(total / cost / draws, MAX_STEPS))
        """The share of one draw."""
        self._left, self._is_binding = self.each + math.ceil(MAX_STEPS / cost), False

    def limit(self, system: System) -> System:
        """The same system, with no more steps than the next draw may take."""
        self._is_binding = self._left < system.max_steps
        return system._replace(max_steps=self._left) if self._is_binding else system

    def spend(self, outcome: np.void, status: Status) -> None:
        """Settles one draw's solve, and earns the next one's share. Raises a TooFarError."""
        if self._is_binding and status is Status.STEP_LIMIT:
            raise TooFarError
        steps = int(outcome["accepted"] + outcome["rejected"])
        self._left = max(0, self._left - steps) + self.each
