"""The initial state: when it is, and whether it can explain what was observed then."""

import math
from collections.abc import Sequence

from bnode.spec.dynamics.arithmetic import CONSTANTS, TIME, evaluate
from bnode.spec.dynamics.clock import Clock
from bnode.spec.dynamics.dataset import SeriesData, SeriesInfo, SeriesSummary
from bnode.spec.dynamics.expression import Name, parse, walk
from bnode.spec.dynamics.model import SeriesModel
from bnode.spec.dynamics.priors import Prior
from bnode.spec.section import FieldError


def describe_start(data: SeriesData, courses: Sequence[SeriesInfo]) -> str:
    """When the initial state is, in words that follow "at"."""
    starts, clock = sorted({course.start for course in courses}), Clock(data.time_unit)
    when = f"{data.time} = {clock.show(starts[0])}"
    if data.start is not None:
        return f"{when}, as data.start says"
    if len(starts) > 1:
        when += f" to {clock.show(starts[-1])}"
    whose = "each series' first time" if len(courses) > 1 else "the table's first time"
    return f"{when}, {whose} (data.start sets another)"


def check_start(model: SeriesModel, info: SeriesSummary) -> None:
    """Refuses a state that is fixed at 0 or less where its noise needs it to be above 0."""
    for name, noise in model.noises.items():
        if not (noise.counts or noise.type == "lognormal"):
            continue
        for place, seen in info.at_start[name].items():
            course = info.courses[place]
            if seen > 0 and (value := _greatest_initial(name, model, info.data, course)) <= 0:
                time = f"{info.data.time} = {Clock(info.data.time_unit).show(course.start)}"
                series = f" in series {course.name!r}" if course.name else ""
                raise FieldError(
                    f"model.states.{name}.initial",
                    f"{name} starts at {value:g}, and is observed as {seen:g} at {time}{series}. "
                    f"With {noise.type} noise that takes a state above 0: empty that cell, give "
                    "an earlier data.start or an initial value above 0, or use normal noise.",
                )


def _greatest_initial(name: str, model: SeriesModel, data: SeriesData, course: SeriesInfo) -> float:
    """Infinite if it depends on something that is inferred."""
    initial = model.states[name].initial
    if isinstance(initial, Prior):
        return initial.support[1]
    if not isinstance(initial, str):
        return initial or 0.0
    given = model.parameters | {key: state.initial for key, state in model.states.items()}
    known = {key: value for key, value in given.items() if isinstance(value, float | int)}
    known |= {TIME: 0.0, **CONSTANTS}
    known |= {key: knots.values[0] for key, knots in course.inputs.items() if knots.times[0] >= 0}
    if any(isinstance(node, Name) and node.name not in known for node in walk(parse(initial))):
        return math.inf
    return evaluate(parse(initial), known, lambda _: math.nan)
