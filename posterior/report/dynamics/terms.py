"""What each network has learned: its output along each argument, within the data and beyond."""

from collections.abc import Iterator

import numpy as np

from bnode.data.dynamics.observations import Observations
from bnode.posterior.predict.dynamics.bands import quantiles_of
from bnode.posterior.predict.dynamics.paths import DrawnSystem
from bnode.posterior.predict.predictions import Floats
from bnode.posterior.report.baseline import choose_rows
from bnode.posterior.report.dynamics.charts import QUANTILES, shorten
from bnode.posterior.report.dynamics.schema import LearnedTerm
from bnode.spec.dynamics.defaults import round_off
from bnode.spec.dynamics.expression import Node

MOST_CURVES, POINTS = 12, 41
# A curve goes this share of the covered range beyond each of its ends.
BEYOND = 0.25
FOLLOWED_SERIES, FOLLOWED_TIMES = 20, 200


def learned_terms(system: DrawnSystem, fitted: Observations) -> list[LearnedTerm]:
    """A term that reads a latent state is left out, as each chain gives that its own meaning."""
    model = system.spec.model
    calls = {
        call: (text, dict(zip(_argument_texts(text), call.arguments, strict=True)))
        for call, text in system.terms.items()
        if model.names_in(text).isdisjoint(model.latent_states)
    }
    arguments = {text: node for _, own in calls.values() for text, node in own.items()}
    taken, found = _median_paths(system, fitted, arguments) if calls else {}, list[LearnedTerm]()
    for call, (text, own) in calls.items():
        if not all(len(taken[name]) for name in own):
            continue
        order = list(_argument_texts(text))
        medians = {name: float(np.median(taken[name])) for name in own}
        for name in [it for it in own if np.ptp(taken[it])][: MOST_CURVES - len(found)]:
            low, high = taken[name].min(), taken[name].max()
            along = np.linspace(low - BEYOND * (high - low), high + BEYOND * (high - low), POINTS)
            points = np.column_stack(
                [along if it == name else 0 * along + medians[it] for it in order]
            )
            outputs = system.network(call.name, points)[..., call.output or 0]
            found.append(
                LearnedTerm(
                    term=text,
                    argument=name,
                    points=[round_off(point, high - low) for point in along.tolist()],
                    covered=(round_off(low, high - low), round_off(high, high - low)),
                    others={it: round_off(medians[it]) for it in own if it != name},
                    quantiles=QUANTILES,
                    outputs=shorten(quantiles_of(outputs, np.array(QUANTILES), "linear")),
                )
            )
    return found


def _median_paths(
    system: DrawnSystem, fitted: Observations, terms: dict[str, Node]
) -> dict[str, Floats]:
    """Each term's median over the draws, at those of the fitted times where it has one."""
    series, paths = np.unique(fitted.series), []
    for index in series[choose_rows(len(series), FOLLOWED_SERIES)].tolist():
        times = np.unique(fitted.times[fitted.series == index])
        paths.append(
            system.paths(index, times[choose_rows(len(times), FOLLOWED_TIMES)], terms=terms)
        )
    draws = {name: np.hstack([each.terms[name] for each in paths]) for name in terms}
    medians = {name: quantiles_of(it, np.array([0.5]), "linear") for name, it in draws.items()}
    return {name: values[np.isfinite(values)] for name, values in medians.items()}


def _argument_texts(call: str) -> Iterator[str]:
    """Cuts the text of a call at the commas within its own brackets."""
    depth, start = 0, call.index("(") + 1
    for at, sign in enumerate(call):
        if depth == 1 and sign in ",)":
            yield call[start:at].strip()
            start = at + 1
        depth += (sign == "(") - (sign == ")")
