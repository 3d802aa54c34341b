"""What a solve is given, and the tape that it leaves for the adjoint."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.polynomial import polynomial
from numpy.typing import NDArray

from bnode.solvers.dynamics.program import Floats, Program
from bnode.solvers.dynamics.watches import WATCH
from bnode.solvers.methods.tableau import Tableau
from bnode.solvers.methods.tsit5 import TSIT5

# The equal parts of a step, in each of which a watched argument is checked for a turning point.
CELLS = 8
STEP = np.dtype(
    [
        ("start", np.float64),
        ("size", np.float64),
        ("row", np.int64),  # The row of its first stage. Those of the other stages follow.
        ("outputs", np.int64),  # How many of the times had been passed before it.
    ]
)
OUTCOME = np.dtype(
    [
        ("time", np.float64),  # The time that the solve reached.
        ("row", np.int64),  # The row of the first stage of the last step that it tried.
        *((name, np.int64) for name in ("outputs", "accepted", "rejected", "calls")),
    ]
)


class System(NamedTuple):
    """A system of ODEs, and how accurately to solve it."""

    field: Program
    rtol: float
    atol: Floats
    """The absolute tolerance of each state."""
    max_steps: int
    """The most steps that a solve may try, beside one for each stop in its forcing."""
    step_size: float = 0.0
    """If it is not 0, each piece of the forcing is crossed in equal steps no longer than this."""
    watches: NDArray[np.void] = np.zeros(0, WATCH)
    """The field's terms of time alone, at whose kinks and pulses an adaptive solve stops."""


class Forcing(NamedTuple):
    """Inputs that are linear in time, piece by piece. No step crosses from a piece to the next."""

    starts: Floats
    """The time at which each piece starts, rising from 0."""
    lines: Floats
    """Shaped [piece, input, 2]: the value at the piece's start, and the slope."""

    @classmethod
    def through(cls, inputs: Sequence[tuple[Floats, Floats, bool]]) -> "Forcing":
        """The forcing of inputs that are each (rising times, values, whether it jumps).

        An input jumps from one value to the next, or else follows the line between them. Before
        its first time and after its last, it keeps the nearest value.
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
        """The value of the inputs at `times`, shaped [time, input]."""
        pieces = self.starts.searchsorted(times, side="right") - 1
        elapsed = (times - self.starts[pieces])[:, None]
        values: Floats = self.lines[pieces, :, 0] + elapsed * self.lines[pieces, :, 1]
        return values


class WatchBuffers(NamedTuple):
    """Scratch arrays for following a system's watches through a solve."""

    row: Floats
    """Registers, for calling the field between a step's stages."""
    arguments: Floats
    """One watched argument at each stage."""
    peaks: Floats
    """The greatest size of each watched argument so far in the solve."""


class Tape(NamedTuple):
    """The method and the memory of one solve after another. Not for two threads at once."""

    tableau: NDArray[np.void]
    """One record with the method's coefficients, as `Tableau.as_record` gives it."""
    rows: Floats
    """The registers at each stage of each accepted step, shaped [row, register]."""
    steps: NDArray[np.void]
    """A STEP for each accepted step. If it is empty, steps share their rows and have no adjoint."""
    outcome: NDArray[np.void]
    """One OUTCOME record, with the counts of the latest solve."""
    grad_row: Floats
    """The adjoint's scratch array for the gradient of one row."""
    grad_stages: Floats
    """The gradient of each stage's slope and, last, of the state, shaped [stage + 1, state]."""
    watch_buffers: WatchBuffers

    @classmethod
    def for_solves(
        cls, system: System, pieces: int, *, adjoint: bool, tableau: Tableau = TSIT5
    ) -> "Tape":
        """A tape for the longest solve of `system`. Rows that are never written take no memory.

        Args:
            system: The system to solve.
            pieces: The most pieces that a solve's `Forcing` will have.
            adjoint: Whether to keep every step, for `solve_backward`.
            tableau: The method to step with. Numba compiles once for each size of tableau.

        Raises:
            ValueError: The solver cannot run `tableau`.
        """
        if reason := unsupported_reason(tableau):
            raise ValueError(f"Cannot solve a dynamics model: {reason}.")
        field, steps = system.field, system.max_steps + pieces if adjoint else 0
        slopes = _cell_slopes(tableau)
        return cls(
            tableau=tableau.as_record(np.float64, cell_slopes=slopes),
            rows=np.empty((tableau.stages * (steps + 1), field.width)),
            steps=np.empty(steps, STEP),
            outcome=np.zeros(1, OUTCOME),
            grad_row=np.zeros(field.width),
            grad_stages=np.zeros((tableau.stages + 1, len(field.outputs))),
            watch_buffers=WatchBuffers(
                *map(np.zeros, (field.width, slopes.shape[1], len(system.watches)))
            ),
        )


def unsupported_reason(tableau: Tableau) -> str | None:
    """Why the compiled solve cannot run `tableau`, or None if it can."""
    nodes = tableau.nodes[: tableau.nodes.index(1)]
    if len(set(nodes)) < len(nodes):
        return f"{tableau.name} has two stages at one time, and the search for pulses needs one"
    return None


def _cell_slopes(tableau: Tableau) -> Floats:
    """A matrix [edge, stage] from values at the stages to their polynomial's slope at cell edges.

    It takes the stages up to the first one that is at the end of the step.
    """
    nodes = tableau.nodes[: tableau.nodes.index(1) + 1]
    derivatives = polynomial.polyder(np.linalg.inv(np.vander(nodes, increasing=True)))
    return np.transpose(polynomial.polyval(np.linspace(0, 1, CELLS + 1), derivatives))
