"""The command that predicts with a network, from a job on the server or from a download."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from bnode.client.api import Client
from bnode.client.commands import arguments
from bnode.client.commands.arguments import AsJson, Chains, FirstDraw, StopDraw, Thin
from bnode.client.commands.tables import VALUE_FIELDS, Columns, print_csv, print_padded
from bnode.client.display import console, show_warnings
from bnode.client.documents import Document
from bnode.client.errors import ClientError
from bnode.client.request_bodies import check_sources
from bnode.service.redaction import printable

Source = Annotated[str, typer.Argument(help="A job's id, or a downloaded safetensors file.")]
AsCsv = Annotated[bool, typer.Option("--csv", help="Print the table as CSV.")]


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
        if is_file(source):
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


def is_file(source: str) -> bool:
    """Whether the source is meant as a file, even a missing one, and not as a job's id."""
    return "." in source or "/" in source or Path(source).is_file()


def show_prediction(prediction: Document, *, as_csv: bool = False) -> None:
    """Prints a network's prediction, with a row for each example."""
    columns = _columns(prediction)
    if as_csv:
        for place, name in enumerate(prediction.get("classes", ())):
            columns[f"p({name})"] = [row[place] for row in prediction["probabilities"]]
        print_csv(columns)
        return
    print_padded(columns)
    footer = f"Averaged over {prediction['draws']:,} draws."
    if level := prediction.get("level"):
        footer += f" A new observation is between lower and upper with probability {level}."
    console(stderr=True).print(footer)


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
