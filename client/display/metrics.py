"""A running job's metrics for a terminal: in one line, or each with its curve so far."""

from collections.abc import Callable, Mapping, Sequence

from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from bnode.client.display.report import in_words
from bnode.client.documents import Metrics
from bnode.service.redaction import printable

# The full block is left out, since it would run into the row above.
LEVELS = "▁▂▃▄▅▆▇"

Latest = Mapping[str, float | None]
"""The latest value of each metric, which is None if it is not finite."""
Formats = dict[str, tuple[str, Callable[[float], str]]]
"""The metrics to show, in order, each with its title and the function that writes its value."""


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if round(seconds, 3) >= 1 else f"{1000 * seconds:.3g} ms"


def _size(size_bytes: float) -> str:
    return decimal(int(size_bytes))


FIT: Formats = {
    "loss": ("loss", "{:.3f}".format),
    "validation_accuracy": ("validation accuracy", "{:.2%}".format),
    "validation_rmse": ("validation RMSE", "{:.4g}".format),
}
EFFORT: Formats = {
    "step_size": ("step size", "{:.3g}".format),
    "nfe": ("solver calls", "{:.1f}".format),
    "rejected_steps": ("solver rejections", "{:.0f}".format),
    "step_seconds": ("time a step", _duration),
    "gpu_peak_bytes": ("GPU memory", _size),
    "host_rss_bytes": ("host memory", _size),
}


def other_metrics(latest: Latest) -> Formats:
    """Formats for the metrics that have none above, for a kind of job that brings its own."""
    names = (name for name in latest if name not in FIT | EFFORT and not name.startswith("gpu_"))
    return {name: (printable(in_words(name)), "{:.4g}".format) for name in names}


def metrics_line(latest: Latest, others: Formats) -> str:
    memory = {"host_rss_bytes": ("RAM", _size)}
    if "gpu_peak_bytes" in latest:
        memory = {"gpu_peak_bytes": ("GPU", _size)}
    pace: Formats = {"step_seconds": ("", lambda seconds: f"{_duration(seconds)}/step")}
    return "  ".join(
        f"{title} {write(value)}".strip()
        for name, (title, write) in {**FIT, **others, **pace, **memory}.items()
        if (value := latest.get(name)) is not None
    )


def metrics_table(latest: Latest, others: Formats, history: Metrics) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", no_wrap=True)
    table.add_column(justify="right", min_width=9, no_wrap=True)
    table.add_column(style="cyan", overflow="crop")
    for name, (title, write) in (FIT | others | EFFORT).items():
        if (value := latest.get(name)) is not None:
            # What matters in memory is its peaks, which a bucket's mean would hide.
            peaks = history.get("high") if name.endswith("_bytes") else None
            curve = sparkline((peaks or history["values"]).get(name, []))
            table.add_row(title, write(value), Text(curve))
    return table


def sparkline(values: Sequence[float | None]) -> str:
    """A character for each value, on a scale that includes zero, so what is flat looks flat."""
    known = [value for value in values if value is not None]
    low, high = min([0, *known]), max([0, *known])
    scale = (len(LEVELS) - 1) / (high - low) if high > low else 0
    return "".join(
        " " if value is None else LEVELS[round((value - low) * scale)] for value in values
    )
