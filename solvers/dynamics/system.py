"""What a solve is given, and what it leaves for the adjoint."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bnode.solvers.dynamics.program import Floats, Program
from bnode.solvers.dynamics.watches import WATCH
from bnode.solvers.methods.tableau import TSIT5

STAGES = len(TSIT5.nodes)
# The last two stages are both at the step's end.
DISTINCT_STAGES = STAGES - 1
NODES, ERROR, DENSE = np.array(TSIT5.nodes), np.array(TSIT5.error), np.array(TSIT5.dense)
COUPLING = np.array([(*row, *[0.0] * (STAGES - len(row))) for row in TSIT5.coupling])

STEP = np.dtype(
    [
        ("start", np.float64),
        ("size", np.float64),
        ("row", np.int64),  # That of its first stage. The other six follow it.
        ("outputs", np.int64),  # How many of the times had been passed before it.
    ]
)
OUTCOME = np.dtype(
    [
        ("time", np.float64),  # How far it came.
        ("row", np.int64),  # That of the first stage of the last step that it tried.
        *((name, np.int64) for name in ("outputs", "accepted", "rejected", "calls")),
    ]
)


class System(NamedTuple):
    field: Program
    rtol: float
    atol: Floats
    """Of each state."""
    max_steps: int
    """The most that a solve may try, beside one for each stop in its forcing."""
    step_size: float = 0.0
    """If it is not 0, each piece of the forcing is crossed in equal steps no longer than this."""
    watches: NDArray[np.void] = np.zeros(0, WATCH)
    """The field's terms of time alone, at whose kinks and pulses an adaptive solve stops."""


class Forcing(NamedTuple):
    """Inputs that are linear in time, piece by piece. No step crosses from a piece to the next."""

    starts: Floats
    """Of the pieces, rising from 0."""
    lines: Floats
    """Shaped [piece, input, 2]: the value at the piece's start, and the slope."""

    @classmethod
    def through(cls, inputs: Sequence[tuple[Floats, Floats, bool]]) -> "Forcing":
        """Each has rising times, values, and whether it jumps from one value to the next.

        Before its first time and after its last, an input keeps the nearest value.
        """
        starts = np.unique(np.concatenate([[0.0], *(times.clip(min=0) for times, *_ in inputs)]))
        lines = np.zeros((len(starts), len(inputs), 2))
        for place, (times, values, jumps) in enumerate(inputs):
            passed = times.searchsorted(starts, side="right")
            if jumps:
                lines[:, place, 0] = values[(passed - 1).clip(min=0)]
            else:
                lines[:, place, 0] = np.interp(starts, times, values)
                lines[:, place, 1] = np.pad(np.diff(values) / np.diff(times), 1)[passed]
        # A stop costs a step, so there is none where every input just stays as it is.
        changes = (lines[1:] != lines[:-1]).any(axis=(1, 2)) | lines[1:, :, 1].any(axis=1)
        kept = np.concatenate([[True], changes])
        return cls(starts[kept], lines[kept])

    def at(self, times: Floats) -> Floats:
        """Shaped [time, input]."""
        pieces = self.starts.searchsorted(times, side="right") - 1
        elapsed = (times - self.starts[pieces])[:, None]
        values: Floats = self.lines[pieces, :, 0] + elapsed * self.lines[pieces, :, 1]
        return values


class Lookout(NamedTuple):
    """Room for following a system's watches."""

    row: Floats
    """Registers, for calling the field between a step's stages."""
    arguments: Floats
    """One watched argument at each stage."""
    peaks: Floats
    """The greatest size of each watched argument so far in the solve."""


class Tape(NamedTuple):
    rows: Floats
    """The registers at each stage of each accepted step."""
    steps: NDArray[np.void]
    """Empty, if nothing is kept for the adjoint. Then every step uses the same rows."""
    outcome: NDArray[np.void]
    """One record."""
    grad_row: Floats
    grad_stages: Floats
    """These two are the adjoint's room to work in."""
    lookout: Lookout

    @classmethod
    def for_solves(cls, system: System, pieces: int, *, adjoint: bool) -> "Tape":
        """Room that is never written takes no memory."""
        field, steps = system.field, system.max_steps + pieces if adjoint else 0
        return cls(
            rows=np.empty((STAGES * (steps + 1), field.width)),
            steps=np.empty(steps, STEP),
            outcome=np.zeros(1, OUTCOME),
            grad_row=np.zeros(field.width),
            grad_stages=np.zeros((STAGES + 1, len(field.outputs))),
            lookout=Lookout(*map(np.zeros, (field.width, DISTINCT_STAGES, len(system.watches)))),
        )
