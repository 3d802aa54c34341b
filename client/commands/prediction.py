"""The commands that predict, from a job on the server or from a downloaded posterior."""

import csv
import json
import math
import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.cells import cell_len

from bnode.client.api import Client
from bnode.client.commands import arguments
from bnode.client.commands.arguments import AsJson, Chains, FirstDraw, StopDraw, Thin
from bnode.client.display import console, show_warnings
from bnode.client.documents import Document
from bnode.client.errors import ClientError
from bnode.client.request_bodies import check_sources
from bnode.service.redaction import printable

DATE_RANGE = re.compile(r"\d{4}-\d\d-\d\d.*:\d{4}-\d\d-\d\d")

Source = Annotated[str, typer.Argument(help="A job's id, or a downloaded safetensors file.")]
AsCsv = Annotated[bool, typer.Option("--csv", help="Print the table as CSV.")]
Assignments = list[str] | None
Columns = dict[str, list[Any]]

VALUE_FIELDS = ("mean", "lower", "upper", "deviation", "model_deviation")
BAND_FIELDS = ("mean", "median", "lower", "upper")
TEXT_FIELDS = ("example", "label", "time", "name", "band")
# A spreadsheet runs a cell that starts with one of these.
FORMULA_STARTS = ("=", "+", "-", "@")
LEAST_DIGITS, MOST_DIGITS = 7, 15

app = typer.Typer()


@app.command()
def predict(
    source: Source,
    files: Annotated[
        list[Path] | None, typer.Argument(help="Images, folders of them, tables or an array.")
    ] = None,
    dataset: Annotated[str | None, typer.Option(help="A data set, in place of files.")] = None,
    split: Annotated[str | None, typer.Option(help="Default: test, or the only one.")] = None,
    level: Annotated[float, typer.Option(help="Of a regression's intervals.")] = 0.95,
    per_draw: Annotated[
        bool, typer.Option("--per-draw", help="With --json: each draw's own prediction too.")
    ] = False,
    chain: Chains = None,
    start: FirstDraw = None,
    stop: StopDraw = None,
    thin: Thin = None,
    option: arguments.Options = None,
    device: Annotated[str, typer.Option(help="Such as cuda or cuda:1.")] = "cpu",
    as_json: AsJson = False,
    as_csv: AsCsv = False,
) -> None:
    """Predict with uncertainty: from a job, also while it runs, or from a file with no server."""
    if (as_json and as_csv) or (per_draw and not as_json):
        raise ClientError("Choose one of --json and --csv. --per-draw needs --json.")
    if not 0 < level < 1:
        raise ClientError(f"--level is a probability between 0 and 1, such as 0.95, not {level:g}.")
    options = arguments.parse_options(option)
    wanted: dict[str, Any] = {"dataset": dataset, "split": split}
    asked: dict[str, Any] = {"level": level, "per_draw": per_draw, "options": options}
    asked |= {"device": device, "chains": chain, "start": start, "stop": stop, "thin": thin}
    with console(stderr=True).status("Predicting"):
        if _is_file(source):
            from bnode.client.local_prediction import predict_from_download

            check_sources(bool(files), dataset, split, stray_options=bool(options and not files))
            prediction = predict_from_download(Path(source), wanted, files or (), **asked)
        else:
            with Client() as client:
                prediction = client.predict(source, files or None, **wanted, **asked).document()
    for guess in prediction["guesses"]:
        console(stderr=True).print(f"Guess: {printable(guess)}", style="dim")
    show_warnings(map(printable, prediction["warnings"]), console(stderr=True))
    if as_json:
        print(json.dumps(prediction))
    else:
        show_prediction(prediction, as_csv=as_csv)


@app.command()
def forecast(
    source: Source,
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
    as_csv: AsCsv = False,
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
    with console(stderr=True).status("Predicting"):
        if _is_file(source):
            from bnode.client.local_prediction import predict_from_download

            answer = predict_from_download(Path(source), question, level=level, **choice)
        else:
            with Client() as client:
                answer = client.forecast(source, **question, level=level, **choice).document()
    show_warnings(answer["warnings"], console(stderr=True))
    if as_json:
        print(json.dumps(answer))
    else:
        show_bands(answer, as_csv=as_csv)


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


def _parse_assignments(texts: Assignments, flag: str) -> dict[str, float]:
    pairs = [text.partition("=") for text in texts or ()]
    try:
        return {name.strip(): float(value) for name, _, value in pairs}
    except ValueError:
        raise ClientError(f"Give {flag} a name and a number, as in {flag} x=1.5.") from None


def _is_file(source: str) -> bool:
    """Whether the source is meant as a file, even a missing one, and not as a job's id."""
    return "." in source or "/" in source or Path(source).is_file()


def show_prediction(prediction: Document, *, as_csv: bool = False) -> None:
    """Prints a network's prediction, with a row for each example."""
    columns = _columns(prediction)
    if as_csv:
        for place, name in enumerate(prediction.get("classes", ())):
            columns[f"p({name})"] = [row[place] for row in prediction["probabilities"]]
        _print_csv(columns)
        return
    _print_padded(columns)
    footer = f"Averaged over {prediction['draws']:,} draws."
    if level := prediction.get("level"):
        footer += f" A new observation is between lower and upper with probability {level}."
    console(stderr=True).print(footer)


def show_bands(prediction: Document, *, as_csv: bool) -> None:
    """Prints a forecast, with a row for each time of each state, observation and term."""
    rows = [
        {"time": time, "name": name, "band": band} | {key: each[key][i] for key in BAND_FIELDS}
        for band in ("state", "observation", "term")
        for name, each in prediction[f"{band}s"].items()
        for i, time in enumerate(prediction["times"])
    ]
    (_print_csv if as_csv else _print_padded)({key: [r[key] for r in rows] for key in rows[0]})
    footer = "From {draws:,} draws. Each band holds a probability of {level}."
    console(stderr=True).print(footer.format_map(prediction))


def _print_padded(columns: Columns) -> None:
    """Pads the cells itself, as rich takes a minute over a large data set, and cuts them."""
    padded, digits = [], _digits(columns)
    for title, values in columns.items():
        cells = [title, *(_format_cell(title, value, digits) for value in values)]
        width, is_text = max(map(cell_len, cells)), title in TEXT_FIELDS
        gaps = (" " * (width - cell_len(cell)) for cell in cells)
        padded.append([c + gap if is_text else gap + c for c, gap in zip(cells, gaps, strict=True)])
    for row in zip(*padded, strict=True):
        print("  ".join(row))


def _print_csv(columns: Columns) -> None:
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(map(_escape_formula, columns))
    writer.writerows(map(_escape_formula, row) for row in zip(*columns.values(), strict=True))


def _columns(prediction: Document) -> Columns:
    if "labels" in prediction:
        columns = {
            "label": prediction["labels"],
            "probability": list(map(max, prediction["probabilities"])),
            "entropy": prediction["entropy"],
            "mutual_information": prediction["mutual_information"],
        }
    else:
        targets = range(len(prediction["mean"][0]))
        suffixes = [f"_{target}" for target in targets] if len(targets) > 1 else [""]
        columns = {
            field + suffix: [row[target] for row in prediction[field]]
            for target, suffix in enumerate(suffixes)
            for field in VALUE_FIELDS
        }
    count = len(next(iter(columns.values())))
    return {"example": prediction.get("names") or list(range(count))} | columns


def _digits(columns: Columns) -> int:
    """Enough significant digits to show a tenth of each interval, however far from zero it is."""
    ratios = (
        abs(upper) / (upper - lower)
        for title in columns
        if title.startswith("lower")
        for lower, upper in zip(
            columns[title], columns[title.replace("lower", "upper")], strict=True
        )
        if None not in (lower, upper) and -math.inf < lower < upper < math.inf
    )
    needed = math.ceil(math.log10(max(1, max(ratios, default=1)))) + 2
    return min(MOST_DIGITS, max(LEAST_DIGITS, needed))


def _format_cell(title: str, value: Any, digits: int) -> str:
    if title in TEXT_FIELDS:
        return printable(str(value))
    if value is None:
        return "n/a"
    return format(value, f".{digits}g" if title.startswith(VALUE_FIELDS + BAND_FIELDS) else ".3f")


def _escape_formula(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    text = printable(cell)
    return f"'{text}" if text.lstrip().startswith(FORMULA_STARTS) else text
