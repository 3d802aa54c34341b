"""What a solve is given, and the tape that it leaves for the adjoint."""

from enum import IntEnum, auto
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import polynomial
from numpy.typing import NDArray

from bnode.solvers.dynamics.jacobian import Jacobian, differentiate
from bnode.solvers.dynamics.program import Floats, Integers, Program
from bnode.solvers.dynamics.watches import find_watches
from bnode.solvers.methods.rodas5p import RODAS5P
from bnode.solvers.methods.tableau import Tableau
from bnode.solvers.methods.tsit5 import TSIT5

# The equal parts of a step, in each of which a watched argument is checked for a turning point.
CELLS = 8
# About how many steps in machine code take as long as one of the interpreter's.
NATIVE_GAIN = 4
STEP = np.dtype(
    [
        ("start", np.float64),
        ("size", np.float64),
        ("row", np.int64),  # The row of its first stage. Those of the other stages follow.
        ("outputs", np.int64),  # How many of the times had been passed before it.
        ("piece", np.int64),  # The piece of the forcing that it lies in.
        ("drained", np.int64),  # A bit for each state that stayed at 0. See `resting`.
        ("stiff", np.int64),  # Whether it is a step of Rodas5P.
    ]
)
PROGRESS = np.dtype(
    [
        ("time", np.float64),  # The time that the solve has reached.
        ("size", np.float64),  # That of the next step to try.
        ("last_error", np.float64),  # That of the latest accepted step, for the PI controller.
        ("limit", np.float64),  # The longest step that is stable for the states at rest.
        ("edge", np.float64),  # The end of the smooth stretch that it is crossing.
        ("resume", np.float64),  # The start of the next, which is a little later after a kink.
        ("piece", np.int64),  # This and the next are as in a STEP.
        ("drained", np.int64),
        ("row", np.int64),  # The row of the first stage of the step that it is trying.
        ("free_row", np.int64),  # The first row that no accepted step holds.
        ("stops", np.int64),  # The steps that it was made to cut short, which are not limited.
        ("stiffness", np.int64),  # The evidence so far that it is stiff. See `stiff`.
        *((name, np.int64) for name in ("outputs", "accepted", "rejected", "calls")),
    ]
)


class Method(IntEnum):
    AUTO = auto()
    """The tape's explicit method, until a solve proves to be stiff. Then Rodas5P."""
    EXPLICIT = auto()
    STIFF = auto()


class System(NamedTuple):
    """A system of ODEs, and how to solve it."""

    field: Program
    rtol: float
    atol: Floats
    """The absolute tolerance of each state."""
    max_steps: int
    """The most steps that a solve may try, beside one for each stop that it has to make."""
    step_size: float
    """If it is not 0, each piece of the forcing is crossed in equal steps no longer than this."""
    method: int
    watches: NDArray[np.void]
    """The field's terms of time alone, at whose kinks and pulses an adaptive solve stops."""
    jacobian: Jacobian
    stiff_cost: float
    """About how many explicit steps cost as much as one of Rodas5P."""
    native: tuple[int, int] = (0, 0)
    """The addresses of `NativeSteps` for the tape's tableau, if there are any."""

    @classmethod
    def of(
        cls,
        field: Program,
        inputs: int,
        rtol: float,
        atol: Floats,
        max_steps: int,
        method: Method = Method.AUTO,
    ) -> "System":
        """The adaptive system of a field with that many inputs."""
        jacobian, states = differentiate(field, inputs), len(atol)
        call = field.cost + 3 * states
        stiff = RODAS5P.calls_per_step * (call + states**2) + jacobian.program.cost + states**3 / 6
        cost, watches = stiff / (TSIT5.calls_per_step * call), find_watches(field, inputs)
        return cls(field, float(rtol), atol, max_steps, 0.0, method.value, watches, jacobian, cost)

    def with_native_steps(self, addresses: tuple[int, int]) -> "System":
        gain = NATIVE_GAIN if any(addresses) else 1
        return self._replace(native=addresses, stiff_cost=gain * self.stiff_cost)


class WatchBuffers(NamedTuple):
    """Scratch arrays for following a system's watches through a solve."""

    row: Floats
    """Registers, for calling the field between a step's stages."""
    arguments: Floats
    """One watched argument at each stage."""
    peaks: Floats
    """The greatest size of each watched argument so far in the solve."""
    cell_slopes: Floats
    stiff_cell_slopes: Floats
    """`_cell_slopes` of the explicit method, and of the stiff one."""


class StiffBuffers(NamedTuple):
    """The stiff method, and the memory that it needs beside a tape's."""

    method: NDArray[np.void]
    """One record, as `Rosenbrock.as_record` gives it."""
    increments: Floats
    """The increment of the stage in each of the tape's rows, shaped [row, state]."""
    row: Floats
    grad_row: Floats
    """The registers of the field and of its Jacobian, and the gradient of those."""
    matrix: Floats
    pivots: Integers
    """The factors of a step's matrix."""
    drift: Floats
    """The field's derivative by time, shaped [state]."""


class Tape(NamedTuple):
    """The method and the memory of one solve after another. Not for two threads at once."""

    tableau: NDArray[np.void]
    """One record with the explicit method's coefficients, as `Tableau.as_record` gives it."""
    state: Floats
    """The state that the solve has reached. The caller writes the initial one here."""
    grad_state: Floats
    """The gradient of the state, as far back as the adjoint has come."""
    progress: NDArray[np.void]
    """One PROGRESS record."""
    rows: Floats
    """The registers at each stage of each accepted step, shaped [row, register]."""
    steps: NDArray[np.void]
    """A STEP for each accepted step. If it is empty, steps share their rows and have no adjoint."""
    grad_row: Floats
    """The adjoint's scratch array for the gradient of one row."""
    grad_stages: Floats
    """The gradient of each stage's slope or increment, shaped [stage, state]."""
    watch_buffers: WatchBuffers
    stiff: StiffBuffers

    @classmethod
    def for_solves(
        cls, system: System, stops: int, *, adjoint: bool, tableau: Tableau = TSIT5
    ) -> "Tape":
        """A tape for the longest solve of `system`. Rows that are never written take no memory.

        Args:
            system: The system to solve.
            stops: The most pieces of forcing, output times and events that a solve has together.
            adjoint: Whether to keep every step, for `retreat`.
            tableau: The explicit method. Numba compiles once for each size of tableau.

        Raises:
            ValueError: The solver cannot run `tableau`.
        """
        if reason := unsupported_reason(tableau):
            raise ValueError(f"Cannot solve a dynamics model: {reason}.")
        field, steps = system.field, system.max_steps + stops if adjoint else 0
        states, stages = len(field.outputs), max(tableau.stages, RODAS5P.calls_per_step + 1)
        return cls(
            tableau=tableau.as_record(np.float64),
            state=np.zeros(states),
            grad_state=np.zeros(states),
            progress=np.zeros(1, PROGRESS),
            rows=np.empty((stages * (steps + 1), field.width)),
            steps=np.empty(steps, STEP),
            grad_row=np.zeros(field.width),
            grad_stages=np.zeros((stages, states)),
            watch_buffers=WatchBuffers(
                row=np.zeros(field.width),
                arguments=np.zeros(stages),
                peaks=np.zeros(len(system.watches)),
                cell_slopes=_cell_slopes(tableau.nodes),
                stiff_cell_slopes=_cell_slopes(RODAS5P.nodes),
            ),
            stiff=StiffBuffers(
                method=RODAS5P.as_record(),
                increments=np.empty((stages * (steps + 1), states)),
                row=np.zeros(system.jacobian.program.width),
                grad_row=np.zeros(system.jacobian.program.width),
                matrix=np.zeros((states, states)),
                pivots=np.zeros(states, np.int64),
                drift=np.zeros(states),
            ),
        )


def unsupported_reason(tableau: Tableau) -> str | None:
    """Why the compiled solve cannot run `tableau`, or None if it can."""
    nodes = tableau.nodes[: tableau.nodes.index(1)]
    if len(set(nodes)) < len(nodes):
        return f"{tableau.name} has two stages at one time, and the search for pulses needs one"
    return None


@cache
def _cell_slopes(nodes: tuple[float, ...]) -> Floats:
    """A matrix [edge, stage] from values at the stages to their polynomial's slope at cell edges.

    It takes the stages up to the first one that is at the end of the step.
    """
    powers = np.vander(nodes[: nodes.index(1) + 1], increasing=True)
    slopes = polynomial.polyval(
        np.linspace(0, 1, CELLS + 1), polynomial.polyder(np.linalg.inv(powers))
    )
    return np.ascontiguousarray(np.transpose(slopes))
