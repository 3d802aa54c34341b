"""The command that predicts."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from bnode.client import display, prediction_display
from bnode.client.api import Client
from bnode.client.commands.arguments import AsJson, Chains, FirstDraw, StopDraw, Thin
from bnode.client.commands.datasets import parse_options
from bnode.client.errors import ClientError

app = typer.Typer()


@app.command()
def predict(
    source: Annotated[str, typer.Argument(help="A job's id, or a downloaded safetensors file.")],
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
    option: Annotated[
        list[str] | None, typer.Option(help="Settle a guess, as in --option decimal=,")
    ] = None,
    device: Annotated[str, typer.Option(help="Such as cuda or cuda:1.")] = "cpu",
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print a row an example as CSV.")] = False,
) -> None:
    """Predict with uncertainty: from a job, also while it runs, or from a file with no server."""
    if (as_json and as_csv) or (per_draw and not as_json):
        raise ClientError("Choose one of --json and --csv. --per-draw needs --json.")
    if not 0 < level < 1:
        raise ClientError(f"--level is a probability between 0 and 1, such as 0.95, not {level:g}.")
    asked: dict[str, Any] = {"dataset": dataset, "split": split, "device": device}
    asked |= {"level": level, "per_draw": per_draw, "options": parse_options(option or [])}
    asked |= {"chains": chain, "start": start, "stop": stop, "thin": thin}
    with display.console(stderr=True).status("Predicting"):
        if Path(source).is_file() or "." in source or "/" in source:
            # Slow to import, and no other command needs it.
            from bnode.client.local_prediction import predict_from_download

            prediction = predict_from_download(Path(source), files or None, **asked).document()
        else:
            with Client() as client:
                prediction = client.predict(source, files or None, **asked).document()
    prediction_display.show_notes(prediction)
    if as_json:
        print(json.dumps(prediction))
    elif as_csv:
        prediction_display.write_csv(prediction)
    else:
        prediction_display.show_table(prediction)
