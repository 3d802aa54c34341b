"""A running job's metrics for a terminal: in one line, or each with its curve so far."""

from collections.abc import Callable, Mapping, Sequence

from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from bnode.client.documents import Metrics
from bnode.client.report_display import SCORES

CURVE_POINTS = 40
# Without the full block, which would run into the row above.
LEVELS = "▁▂▃▄▅▆▇"

Latest = Mapping[str, float | None]


def _pace(seconds: float) -> str:
    return f"{seconds:.1f} s" if round(seconds, 3) >= 1 else f"{1000 * seconds:.3g} ms"


def _size(size_bytes: float) -> str:
    return decimal(int(size_bytes))


ROWS: dict[str, tuple[str, Callable[[float], str]]] = {
    "loss": ("loss", "{:.3f}".format),
    "validation_accuracy": ("validation accuracy", "{:.2%}".format),
    "validation_rmse": ("validation RMSE", "{:.4g}".format),
    "step_size": ("step size", "{:.3g}".format),
    "nfe": ("solver calls", "{:.1f}".format),
    "rejected_steps": ("solver rejections", "{:.0f}".format),
    "step_seconds": ("time a step", _pace),
    "gpu_peak_bytes": ("GPU memory", _size),
    "host_rss_bytes": ("host memory", _size),
}


def in_a_line(latest: Latest) -> str:
    forms: dict[str, Callable[[float], str]] = {
        "loss": "loss {:.3f}".format,
        **{f"validation_{name}": f"validation {form}".format for name, form in SCORES.items()},
        "step_seconds": lambda seconds: f"{_pace(seconds)}/step",
    }
    if "gpu_peak_bytes" in latest:
        forms["gpu_peak_bytes"] = lambda size: f"GPU {_size(size)}"
    else:
        forms["host_rss_bytes"] = lambda size: f"RAM {_size(size)}"
    known = (
        (form, value) for name, form in forms.items() if (value := latest.get(name)) is not None
    )
    return "  ".join(form(value) for form, value in known)


def with_curves(latest: Latest, history: Metrics) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", no_wrap=True)
    table.add_column(justify="right", min_width=9, no_wrap=True)
    table.add_column(style="cyan", overflow="crop")
    for name, (title, form) in ROWS.items():
        if (value := latest.get(name)) is not None:
            # What matters in memory is its peaks, which a bucket's mean would hide.
            peaks = history.get("high") if name.endswith("_bytes") else None
            curve = sparkline((peaks or history["values"]).get(name, []))
            table.add_row(title, form(value), Text(curve))
    return table


def sparkline(values: Sequence[float | None]) -> str:
    """From zero, or from the least value if that is below, so that what is flat looks flat."""
    known = [value for value in values if value is not None]
    low, high = min([0, *known]), max([0, *known])
    scale = (len(LEVELS) - 1) / (high - low) if high > low else 0
    return "".join(
        " " if value is None else LEVELS[round((value - low) * scale)] for value in values
    )
