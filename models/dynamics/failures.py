"""Why a position has no density, in the words of the model."""

from collections.abc import Sequence

import numpy as np

from bnode.models.dynamics.density import Problem
from bnode.models.dynamics.equations import Equations
from bnode.models.dynamics.noise import Kind
from bnode.solvers.dynamics.program import Floats, Op
from bnode.solvers.errors import Status
from bnode.solvers.methods.tsit5 import TSIT5
from bnode.spec.dynamics.dataset import Clock, SeriesInfo
from bnode.spec.dynamics.expression import Call, Number, write

CAUSES = {
    Status.STEP_LIMIT: "it used all of model.solver.max_steps, as a stiff or very fast system does",
    Status.STEP_UNDERFLOW: "its steps shrank to nothing, as they do where a state blows up",
    Status.NON_FINITE: "a state or its rate became NaN or infinite",
}


def explain_failure(equations: Equations, problem: Problem, infos: Sequence[SeriesInfo]) -> str:
    """Why the density that was last worked out for `problem` was 0. `infos` are of its series."""
    (tally,), (outcome,) = problem.tally, problem.tape.outcome
    series, clock = infos[tally["series"]], Clock(equations.spec.data.time_unit)
    where = f" of series {series.name!r}" if series.name else ""
    if (status := Status(tally["status"])) is not Status.SOLVED:
        cause = explain_solve(equations, status, problem.tape.rows[outcome["row"] :])
        return f"the solve{where} failed at {clock.show(series.start + outcome['time'])}: {cause}"
    here, after = problem.offsets[tally["series"] : tally["series"] + 2]
    for seen in problem.observations[here["observations"] : after["observations"]]:
        value = problem.ys[seen["time"], seen["state"]]
        if value <= 0 < seen["value"] and seen["kind"] not in (Kind.NORMAL, Kind.STUDENT_T):
            name = list(equations.spec.model.states)[seen["state"]]
            time = clock.show(series.start + problem.times[here["times"] + seen["time"]])
            return (
                f"{name}{where} was {value:.3g} at {time}, and with "
                f"{equations.spec.model.noises[name].type} noise only a state above 0 can be "
                f"observed as {seen['value']:g}"
            )
    return f"the density of the observations{where}, or its gradient, was not finite"


def explain_solve(equations: Equations, status: Status, stages: Floats) -> str:
    """Why a solve failed. `stages` start with the registers of the last step that it tried."""
    undefined = status is Status.NON_FINITE and _undefined_term(equations, stages[: TSIT5.stages])
    return f"{CAUSES[status]}, as {undefined}" if undefined else CAUSES[status]


def _undefined_term(equations: Equations, stages: Floats) -> str | None:
    """The first term that was given an argument outside its domain, if there is one."""
    for row in stages:
        for op, target, _, left, right, _ in equations.system.field.code.tolist():
            if np.isfinite(row[target]) or op == Op.LOAD or not np.isfinite(row[left]):
                continue
            if not isinstance(term := equations.rates.origin(target), Call):
                continue
            whole, argument = write(term), write(term.arguments[0])
            if op == Op.DIVIDE and row[right] == 0:
                return f"{write(term.arguments[1])} was 0 in {whole}"
            if op in (Op.LOG, Op.POWER) and row[left] == 0:
                return f"{argument} was 0 in {whole}"
            if op == Op.LOG and row[left] < 0:
                return f"{argument} was below 0 in {whole}"
            if op in (Op.SQRT, Op.POWER) and row[left] < 0 and np.isnan(row[target]):
                floored = Call("max", (term.arguments[0], Number(0.0)))
                fixed = Call(term.name, (floored, *term.arguments[1:]))
                return f"{argument} was below 0 in {whole}. If it may be, write {write(fixed)}"
    return None
