"""Draws panels: with Matplotlib for a notebook, and with Plotly for a page."""

import html
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from bnode.posterior.showing.figures import Mark, Panel

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_COLUMNS, PANEL_INCHES, PANEL_PIXELS = 3, (4.8, 3.4), 320
BAND_OPACITY = 0.2


def with_matplotlib(panels: Sequence[Panel]) -> "Figure":
    try:
        from matplotlib import pyplot
    except ImportError:
        raise ImportError("Figures need Matplotlib: pip install matplotlib") from None

    rows = math.ceil(len(panels) / MOST_COLUMNS)
    columns = math.ceil(len(panels) / rows)
    size = columns * PANEL_INCHES[0], rows * PANEL_INCHES[1]
    with pyplot.rc_context({"text.parse_math": False, "date.converter": "concise"}):
        figure = pyplot.figure(figsize=size, layout="constrained")
        for place, panel in enumerate(panels, start=1):
            axes = figure.add_subplot(rows, columns, place)
            axes.set(title=panel.title, xlabel=panel.x_title, ylabel=panel.y_title)
            for mark in panel.marks:
                style: dict[str, Any] = {"color": mark.colour, "label": mark.label or None}
                if mark.kind == "band":
                    axes.fill_between(mark.x, *mark.y, alpha=BAND_OPACITY, linewidth=0, **style)
                else:
                    form = {"line": "-", "guide": "--", "points": "."}[mark.kind]
                    axes.plot(mark.x, mark.y, form, linewidth=1, **style)
            if any(mark.label for mark in panel.marks):
                axes.legend(fontsize="small")
    return figure


def with_plotly(panel: Panel) -> str:
    """An element of a page that has loaded Plotly. That reads titles as HTML."""
    from plotly import io

    title, x_title, y_title = ({"text": html.escape(it, quote=False)} for it in panel[:3])
    layout = {"title": title, "xaxis": {"title": x_title}, "yaxis": {"title": y_title}}
    layout |= {"margin": {"t": 40, "r": 10}, "legend": {"orientation": "h", "y": -0.3}}
    figure = {"data": [_trace(mark) for mark in panel.marks], "layout": layout}
    settings = {"config": {"displayModeBar": False}, "default_height": PANEL_PIXELS}
    return str(
        io.to_html(figure, include_plotlyjs=False, full_html=False, validate=False, **settings)
    )


def _trace(mark: Mark) -> dict[str, Any]:
    x, y = list(mark.x), mark.y.tolist()
    line = {"color": mark.colour, "width": 1.2, "dash": "dash" if mark.kind == "guide" else "solid"}
    style: dict[str, Any] = {"mode": "markers" if mark.kind == "points" else "lines", "line": line}
    if mark.kind == "band":
        x, y = x + x[::-1], y[0] + y[1][::-1]
        style = {
            "mode": "none",
            "fill": "toself",
            "fillcolor": mark.colour,
            "opacity": BAND_OPACITY,
        }
    label = {"name": html.escape(mark.label, quote=False), "showlegend": bool(mark.label)}
    return {"type": "scatter", "x": x, "y": y} | style | label
