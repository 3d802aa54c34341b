"""The commands that give a dynamics model's bands: from a fit, or from its priors."""

import json
import math
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from bnode.client.api import Client
from bnode.client.commands import arguments
from bnode.client.commands.arguments import AsJson, Chains, FirstDraw, StopDraw, Thin
from bnode.client.commands.prediction import AsCsv, Source, is_file
from bnode.client.commands.tables import print_csv, print_padded
from bnode.client.connecting import connect
from bnode.client.display import console, show_warnings
from bnode.client.documents import Document
from bnode.client.errors import ClientError
from bnode.posterior.predict.band_rows import band_rows

DATE_RANGE = re.compile(r"\d{4}-\d\d-\d\d.*:\d{4}-\d\d-\d\d")

Times = Annotated[
    list[str], typer.Argument(help="Numbers, dates, or for numbers only FIRST:LAST:STEP.")
]
Series = Annotated[str | None, typer.Option(help="Which, if there are several.")]
Initial = Annotated[list[str] | None, typer.Option(help="As in --initial hare=30")]
Inputs = Annotated[list[str] | None, typer.Option("--input", help="As in --input weight=70")]
Parameters = Annotated[list[str] | None, typer.Option("--parameter", help="As in --parameter k=2")]
Doses = Annotated[
    list[str] | None,
    typer.Option("--dose", help="As in --dose amount=100,interval=12,repeats=3. Repeatable."),
]
Level = Annotated[float, typer.Option(help="The probability within each band.")]

app = typer.Typer()


@app.command()
def forecast(
    source: Source,
    times: Times,
    series: Series = None,
    new: Annotated[
        bool, typer.Option("--new", help="A new subject, treated like --series.")
    ] = False,
    initial: Initial = None,
    inputs: Inputs = None,
    doses: Doses = None,
    parameters: Parameters = None,
    level: Level = 0.95,
    chain: Chains = None,
    start: FirstDraw = None,
    stop: StopDraw = None,
    thin: Thin = None,
    as_json: AsJson = False,
    as_csv: AsCsv = False,
) -> None:
    """Give a dynamics job's bands at any times: also while it runs, or from a file."""
    _check_format(as_json, as_csv)
    question = _question(times, series, initial, inputs, doses, parameters)
    question["new"] = new
    choice: dict[str, Any] = {"chains": chain, "start": start, "stop": stop, "thin": thin}
    with console(stderr=True).status("Predicting"):
        if is_file(source):
            from bnode.client.local_prediction import predict_from_download

            answer = predict_from_download(Path(source), question, level=level, **choice)
        else:
            with Client() as client:
                answer = client.forecast(source, **question, level=level, **choice).document()
    _show(answer, as_json, as_csv)


@app.command()
def simulate(
    spec: arguments.Spec,
    times: Times,
    overrides: arguments.Overrides = None,
    series: Series = None,
    initial: Initial = None,
    inputs: Inputs = None,
    doses: Doses = None,
    parameters: Parameters = None,
    level: Level = 0.95,
    draws: Annotated[int, typer.Option(help="How many to take from the priors.")] = 1000,
    seed: int = 0,
    home: arguments.Home = None,
    as_json: AsJson = False,
    as_csv: AsCsv = False,
) -> None:
    """Give the bands that a dynamics spec's priors imply, with or without its data."""
    _check_format(as_json, as_csv)
    document, question = (
        arguments.load_spec(spec, overrides),
        _question(times, series, initial, inputs, doses, parameters),
    )
    with console(stderr=True).status("Simulating"), connect(home) as client:
        answer = client.simulate(document, **question, level=level, draws=draws, seed=seed)
    _show(answer.document(), as_json, as_csv)


def _check_format(as_json: bool, as_csv: bool) -> None:
    if as_json and as_csv:
        raise ClientError("Choose one of --json and --csv.")


def _question(
    times: Times,
    series: Series,
    initial: Initial,
    inputs: Inputs,
    doses: Doses,
    parameters: Parameters,
) -> Document:
    return {
        "times": [time for text in times for time in parse_times(text)],
        "series": series,
        "initial": _parse_assignments(initial, "--initial"),
        "inputs": _parse_assignments(inputs, "--input"),
        "doses": list(map(_parse_dose, doses)) if doses else None,
        "parameters": _parse_assignments(parameters, "--parameter"),
    }


def parse_times(text: str) -> list[float | str]:
    """The times of a number or FIRST:LAST:STEP. Other text is kept, to be read as a date."""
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
    from bnode.posterior.predict.dynamics.request import MAX_TIMES

    if (steps := (last - first) / step + 1e-9) >= MAX_TIMES:
        raise ClientError(
            f"The range {text!r} is over the limit of {MAX_TIMES:,} times in a forecast: take a "
            "longer step, or ask for it in parts."
        )
    return [float(f"{first + k * step:.15g}") for k in range(math.floor(steps) + 1)]


def _parse_assignments(texts: list[str] | None, flag: str) -> dict[str, float]:
    pairs = [text.partition("=") for text in texts or ()]
    try:
        return {name.strip(): float(value) for name, _, value in pairs}
    except ValueError:
        raise ClientError(f"Give {flag} a name and a number, as in {flag} x=1.5.") from None


def _parse_dose(text: str) -> Document:
    """Reads `key=value,key=value`. A value that is not a number, true or false stays text."""
    dose: Document = {}
    for key, equals, value in (part.partition("=") for part in text.split(",")):
        if not equals:
            raise ClientError(f"Write --dose {text} like --dose time=0,amount=100.")
        try:
            dose[key.strip()] = float(value)
        except ValueError:
            dose[key.strip()] = {"true": True, "false": False}.get(value.strip(), value.strip())
    return dose


def _show(answer: Document, as_json: bool, as_csv: bool) -> None:
    show_warnings(answer["warnings"], console(stderr=True))
    if as_json:
        print(json.dumps(answer))
    else:
        show_bands(answer, as_csv=as_csv)


def show_bands(prediction: Document, *, as_csv: bool) -> None:
    """Prints a forecast, with a row for each time of each of its bands."""
    (print_csv if as_csv else print_padded)(band_rows(prediction))
    footer = "From {draws:,} draws. Each band holds a probability of {level}."
    console(stderr=True).print(footer.format_map(prediction))
