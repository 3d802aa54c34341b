"""What the usual figures show, apart from the library that draws them."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from itertools import compress
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bnode.posterior.predict.predictions import RegressionPrediction, SeriesPrediction

Report = Mapping[str, Any]

# Okabe and Ito's, which most colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
GREY, PALE = "#555555", COLOURS[-1]
MOST_CHAINS = 8


class Mark(NamedTuple):
    kind: Literal["line", "guide", "points", "band"]
    x: Sequence[Any]
    y: NDArray[np.float64]
    """For a band, its lower edge and its upper one."""
    colour: str = COLOURS[0]
    label: str = ""


class Panel(NamedTuple):
    title: str
    x_title: str
    y_title: str
    marks: list[Mark]


def calibration(report: Report) -> Iterator[Panel]:
    """What each split's predictions promised, against what they kept."""
    marks, titles = [Mark("guide", [0, 1], _floats([0, 1]), GREY)], None
    for (split, scores), colour in zip((report["scores"] or {}).items(), COLOURS, strict=False):
        for key, x, y, *words in (
            ("reliability", "confidence", "accuracy", "confidence", "accuracy"),
            ("intervals", "level", "coverage", "probability of the interval", "share that it held"),
        ):
            if rows := scores.get(key):
                points, titles = (
                    ([row[x] for row in rows], _floats([row[y] for row in rows])),
                    words,
                )
                marks += [Mark("line", *points, colour), Mark("points", *points, colour, split)]
    if titles:
        yield Panel("Calibration", titles[0], titles[1], marks)


def traces(report: Report) -> Iterator[Panel]:
    """The log density, and the predictions on which the chains agree least."""
    if not (mixing := (report["diagnostics"] or {}).get("mixing")):
        return
    for trace in [mixing["log_density"], *mixing["worst"]]:
        marks = [
            Mark("line", mixing["steps"], _floats(values), COLOURS[chain % len(COLOURS)])
            for chain, values in enumerate(trace["values"][:MOST_CHAINS])
        ]
        yield Panel(
            trace["name"], "step", f"R-hat {trace['rhat']:.3f}" if trace["rhat"] else "", marks
        )


def fitted_paths(report: Report) -> Iterator[Panel]:
    """A dynamics job's bands over its data."""
    for path in report.get("trajectories") or ():
        times = _times(path["times"])
        for name, fan in path["states"].items():
            outer = _fan(times, path["quantiles"], fan["observation"], "observations")[:1]
            marks = [mark._replace(colour=PALE) for mark in outer]
            marks += _fan(times, path["quantiles"], fan["state"], name)
            seen, held = _times(fan["observed_times"]), np.array(fan["held_out"], bool)
            for label, chosen, colour in (("fitted", ~held, GREY), ("held out", held, COLOURS[1])):
                points = list(compress(seen, chosen)), _floats(fan["observed_values"])[chosen]
                marks += [Mark("points", *points, colour, label)] * bool(chosen.any())
            yield Panel(
                f"{name}, {path['series']}" if path["series"] else name, "time", name, marks
            )


def learned_terms(report: Report) -> Iterator[Panel]:
    for term in report.get("terms") or ():
        marks = _fan(term["points"], term["quantiles"], term["outputs"], "its value")
        yield Panel(term["term"], term["argument"], "", marks)


def forecast(prediction: SeriesPrediction) -> Iterator[Panel]:
    times, level = _times(prediction.times), f"{100 * prediction.level:g}%"
    for name, band in (prediction.states | prediction.quantities).items():
        bands = ("observations", prediction.observations.get(name), PALE), (name, band, COLOURS[0])
        marks = [
            Mark("band", times, _floats([it.lower, it.upper]), colour, f"{level} of {label}")
            for label, it, colour in bands
            if it
        ]
        yield Panel(name, "time", name, [*marks, Mark("line", times, band.median)])


def intervals(
    prediction: RegressionPrediction, along: tuple[str, ArrayLike] | None
) -> Iterator[Panel]:
    """Each target's intervals along a named input, or else in the order of their means."""
    for target, means in enumerate(prediction.mean.T):
        title, places = along or ("examples, by their mean", means.argsort().argsort())
        order = (places := np.asarray(places)).argsort()
        edges = np.array([prediction.lower[order, target], prediction.upper[order, target]])
        x, label = places[order].tolist(), f"{100 * prediction.level:g}% of observations"
        marks = [Mark("band", x, edges, label=label), Mark("line", x, means[order])]
        yield Panel("Predictions", title, "", marks)


def _fan(x: Sequence[Any], shares: Sequence[float], rows: Any, subject: str) -> list[Mark]:
    """The outermost band and the median of `rows`, which are quantiles at those `shares`."""
    if rows is None:
        return []
    values, label = _floats(rows), f"{shares[-1] - shares[0]:.0%} of {subject}"
    return [Mark("band", x, values[[0, -1]], label=label), Mark("line", x, values[len(rows) // 2])]


def _floats(values: Any) -> NDArray[np.float64]:
    """With NaN for the null that stands for a number that is not finite."""
    return np.array(values, np.float64)


def _times(times: Sequence[float | str]) -> list[Any]:
    return [datetime.fromisoformat(it) if isinstance(it, str) else it for it in times]
