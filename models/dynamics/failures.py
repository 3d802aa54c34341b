"""Why a position has no density, in the words of the model."""

from collections.abc import Sequence

import numpy as np

from bnode.models.dynamics.equations import Equations
from bnode.models.dynamics.problem import Problem
from bnode.solvers.dynamics.course import MAX_ROUNDS
from bnode.solvers.dynamics.program import Floats, Op
from bnode.solvers.dynamics.schedule import MAX_OVERLAP, DosingFailure
from bnode.solvers.dynamics.system import Tape
from bnode.solvers.errors import Status
from bnode.solvers.methods.tsit5 import TSIT5
from bnode.spec.dynamics.dataset import Clock, SeriesInfo
from bnode.spec.dynamics.expression import Call, Number, write
from bnode.spec.dynamics.series_checks import LONG_LAG

CAUSES: dict[int, str] = {
    Status.STEP_LIMIT: "it used all of model.solver.max_steps, as a very fast system does",
    Status.STEP_UNDERFLOW: "its steps shrank to nothing, as they do where a state blows up",
    Status.NON_FINITE: "a state or its rate became NaN or infinite",
    DosingFailure.BAD_TIMING: "a dose's lag, rate or duration was below 0, or was not finite",
    DosingFailure.LONG_LAG: LONG_LAG,
    DosingFailure.LONG_INFUSION: f"a steady state's infusion lasted over {MAX_OVERLAP} intervals",
    DosingFailure.NO_STEADY_STATE: f"{MAX_ROUNDS:,} doses led to no steady state, as none do if "
    "some state only grows",
}


def explain_failure(equations: Equations, problem: Problem, infos: Sequence[SeriesInfo]) -> str:
    """Why the density that was last worked out for `problem` was 0. `infos` are of its series."""
    (tally,), (progress,), spec = problem.tally, problem.tape.progress, equations.spec
    series, clock = infos[tally["series"]], Clock(spec.data.time_unit)
    where = f" of series {series.name!r}" if series.name else ""
    if tally["status"]:
        cause = explain_solve(equations, tally["status"], problem.tape)
        return f"the solve{where} failed at {clock.show(series.start + progress['time'])}: {cause}"
    here, after = problem.offsets[tally["series"] : tally["series"] + 2]
    for seen in problem.observations[here["observations"] : after["observations"]]:
        if not np.isfinite(seen["term"]):
            name = list(spec.data.observe)[seen["column"]]
            time = clock.show(series.start + problem.courses.times[here["times"] + seen["time"]])
            return (
                f"{name}{where} was {seen['mean']:.3g} at {time}, and with "
                f"{spec.model.noises[name].type} noise it cannot then be observed as "
                f"{seen['value']:g}"
            )
    return f"the density of the observations{where}, or its gradient, was not finite"


def explain_solve(equations: Equations, status: int, tape: Tape) -> str:
    """Why the latest solve on `tape` failed."""
    stages = tape.rows[tape.progress[0]["row"] :][: TSIT5.stages]
    if status == Status.STEP_LIMIT and equations.spec.model.solver.method == "tsit5":
        return f"{CAUSES[status]}, or a stiff one if model.solver.method is tsit5"
    undefined = status == Status.NON_FINITE and _undefined_term(equations, stages)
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
