"""What an explicit solve does about states that have stopped moving.

Such a state makes no error, so nothing holds the steps back for it. But its gradient follows the
linearised field, and would grow without bound over steps that are not stable. So the steps are
limited. The exception is a state that has drained for good, such as a gut some hours after a dose.
It is set to 0, where it stays and needs no gradient, and a long record then takes far fewer steps.
"""

import math

import numpy as np

from bnode.solvers.dynamics.algebra import copy
from bnode.solvers.dynamics.interpreter import run
from bnode.solvers.dynamics.jacobian import OTHER_BIT
from bnode.solvers.dynamics.program import Floats
from bnode.solvers.dynamics.system import System
from bnode.solvers.runtime.jit import inner

# A state rests if a step moves it by fewer tolerances than this.
LEAST_MOVEMENT = 30
# The most that a step's size, times the rate at which a resting state would return, may be.
STABLE_PRODUCT = 3.0
# Unless the steps grow quickly, a limit is used for this many of them.
STEPS_A_LIMIT = 4
# A state has drained once it is under this share of its absolute tolerance.
DRAINED = 0.01


@inner
def inspect_rest(
    system: System, values: Floats, row: Floats, first: Floats, last: Floats, progress: np.void
) -> None:
    """Updates the `limit` on a solve's steps, and which of its states have `drained`.

    Args:
        system: The system.
        values: Its values.
        row: Room for the registers of the Jacobian.
        first: The registers at the start of a step that was accepted.
        last: Those at its end. A state that has newly drained is set to 0 in them.
        progress: The solve's PROGRESS record.
    """
    (program, entries, _), rates = system.jacobian, system.field.outputs
    fastest, is_known, drained = 0.0, False, progress["drained"]
    for entry in range(len(entries)):
        state = entries[entry, 0]
        scale = system.atol[state] + system.rtol * abs(first[state])
        if entries[entry, 1] != state or abs(last[state] - first[state]) > LEAST_MOVEMENT * scale:
            continue
        if (drained >> state) & 1 and last[state] == 0:
            continue
        if not is_known:
            copy(last, row, len(last))
            run(program.code, values, row)
        pace, is_known = -row[program.outputs[entry]], True
        is_spent = (
            state < OTHER_BIT and pace > 0 and abs(last[state]) < DRAINED * system.atol[state]
        )
        # Its rate must be its own decay, and nothing that has yet to drain may be able to feed it.
        is_spent &= abs(last[rates[state]] + pace * last[state]) <= 1e-3 * abs(last[rates[state]])
        if is_spent and not system.jacobian.reads[state] & ~(drained | 1 << state):
            drained |= 1 << state
            last[state] = last[rates[state]] = 0.0
        else:
            drained &= ~(1 << state)
            fastest = max(fastest, pace)
    progress["limit"] = STABLE_PRODUCT / fastest if 0 < fastest < math.inf else math.inf
    progress["drained"] = drained
