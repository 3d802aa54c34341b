"""The command that predicts from a dynamics job."""

import json
import math
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from bnode.client import display, prediction_display
from bnode.client.api import Client
from bnode.client.commands.arguments import AsJson, Chains, FirstDraw, StopDraw, Thin
from bnode.client.errors import ClientError

DATE_RANGE = re.compile(r"\d{4}-\d\d-\d\d.*:\d{4}-\d\d-\d\d")

app = typer.Typer()

Assignments = list[str] | None


@app.command()
def forecast(
    source: Annotated[str, typer.Argument(help="A job's id, or a downloaded safetensors file.")],
    times: Annotated[
        list[str], typer.Argument(help="Numbers, dates, or for numbers only FIRST:LAST:STEP.")
    ],
    series: Annotated[str | None, typer.Option(help="Which, if the job has several.")] = None,
    initial: Annotated[Assignments, typer.Option(help="As in --initial hare=30")] = None,
    inputs: Annotated[Assignments, typer.Option("--input", help="As in --input dose=2")] = None,
    level: Annotated[float, typer.Option(help="The probability within each band.")] = 0.95,
    chain: Chains = None,
    start: FirstDraw = None,
    stop: StopDraw = None,
    thin: Thin = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print the table as CSV.")] = False,
) -> None:
    """Give a dynamics job's bands at any times: also while it runs, or from a file."""
    if as_json and as_csv:
        raise ClientError("Choose one of --json and --csv.")
    question: dict[str, Any] = {
        "times": [time for text in times for time in parse_times(text)],
        "series": series,
        "initial": _parse_assignments(initial, "--initial"),
        "inputs": _parse_assignments(inputs, "--input"),
    }
    choice: dict[str, Any] = {"chains": chain, "start": start, "stop": stop, "thin": thin}
    with display.console(stderr=True).status("Predicting"):
        if Path(source).is_file() or "." in source or "/" in source:
            # Slow to import, and only a file needs it.
            from bnode.client.local_prediction import forecast_from_download

            answer = forecast_from_download(Path(source), question, level, **choice)
        else:
            with Client() as client:
                answer = client.forecast(source, **question, level=level, **choice).document()
    display.show_warnings(display.console(stderr=True), answer["warnings"])
    if as_json:
        print(json.dumps(answer))
    else:
        prediction_display.show_bands(answer, as_csv=as_csv)


def parse_times(text: str) -> list[float | str]:
    """Whatever is not a number or a range is left for the job to read as a date."""
    if DATE_RANGE.match(text):
        raise ClientError(
            f"FIRST:LAST:STEP is for numbers only, unlike {text!r}: list each date, as in "
            "2024-03-04 2024-03-04T12:00."
        )
    try:
        first, *rest = map(float, text.split(":"))
    except ValueError:
        return [text]
    if not rest:
        return [first]
    last, step = rest if len(rest) == 2 else (first, 0)
    if not (0 < step < math.inf and first <= last and math.isfinite(last - first)):
        raise ClientError(f"Write the range {text!r} as FIRST:LAST:STEP, as in 0:10:0.5.")
    from bnode.posterior.predict.dynamics.question import MAX_TIMES  # Slow to import.

    if (steps := (last - first) / step + 1e-9) >= MAX_TIMES:
        raise ClientError(
            f"The range {text!r} is over the limit of {MAX_TIMES:,} times in a forecast: take a "
            "longer step, or ask for it in parts."
        )
    return [float(f"{first + k * step:.15g}") for k in range(math.floor(steps) + 1)]


def _parse_assignments(texts: Assignments, flag: str) -> dict[str, float]:
    pairs = [text.partition("=") for text in texts or ()]
    try:
        return {name.strip(): float(value) for name, _, value in pairs}
    except ValueError:
        raise ClientError(f"Give {flag} a name and a number, as in {flag} x=1.5.") from None
