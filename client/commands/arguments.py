"""The arguments that several commands share, and what they stand for."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from bnode.client.documents import Document
from bnode.client.errors import ClientError

JobId = Annotated[str, typer.Argument(help="As `submit` and `jobs` print it.")]
Spec = Annotated[str, typer.Argument(help="A YAML or JSON file, or a preset such as mnist-sgld.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", help="Override one key, as in --set run.epochs=3.")
]
Options = Annotated[
    list[str] | None,
    typer.Option(help="Settle a guess, as in --option shape=28x28 or --option decimal=,"),
]
Home = Annotated[Path | None, typer.Option(help="Holds all state. Default: BNODE_HOME, ~/.bnode.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print all of it as JSON.")]
Chains = Annotated[list[int] | None, typer.Option(help="Only this chain. Repeatable.")]
FirstDraw = Annotated[int | None, typer.Option(help="The first draw, counting from 0.")]
StopDraw = Annotated[int | None, typer.Option(help="The draw to stop before.")]
Thin = Annotated[int | None, typer.Option(help="Take every this-many-th draw.")]
Output = Annotated[
    Path | None,
    typer.Option(
        "--output",
        "-o",
        dir_okay=False,
        help="Ending in .safetensors, .npz or .nc. Default: JOB_ID.safetensors, if that is free.",
    ),
]


def load_spec(spec: str, overrides: list[str] | None) -> Document:
    from bnode.client.spec_file import read_spec

    return read_spec(spec, overrides or ())


def parse_options(settings: list[str] | None) -> dict[str, Any]:
    """Reads settings `key=value` or `key.name=value`. A key that is repeated makes a list."""
    options: dict[str, Any] = {}
    for setting in settings or ():
        key, equals, text = setting.partition("=")
        if not equals:
            raise ClientError(f"--option {setting} has no value: write it like --option header=2.")
        key, dot, name = key.strip().partition(".")
        value = {name: _parse_value(text)} if dot else _parse_value(text)
        earlier = options.get(key)
        if isinstance(value, dict) and isinstance(earlier, dict):
            value = earlier | value
        elif key in options:
            value = [*(earlier if isinstance(earlier, list) else [earlier]), value]
        options[key] = value
    return options


def _parse_value(text: str) -> Any:
    """A whole number, a list or a mapping in JSON. All else is text, even `null` and `1.50`."""
    try:
        value = json.loads(text)
    except ValueError:
        return text
    return value if type(value) in (int, list, dict) else text
