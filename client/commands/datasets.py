"""The commands for data sets. They need no running server, since a home's uploads are files."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from bnode.client import dataset_display, display
from bnode.client.commands.arguments import AsJson, Home
from bnode.client.commands.connection import connect
from bnode.client.errors import ClientError

app = typer.Typer()


@app.command()
def upload(
    files: Annotated[
        list[Path], typer.Argument(help="HDF5, npz, IDX, CSV or xlsx; or class folders of images.")
    ],
    name: Annotated[str | None, typer.Option(help="Default: the first file's stem.")] = None,
    option: Annotated[
        list[str] | None, typer.Option(help="Settle a guess, as in --option shape=28x28.")
    ] = None,
    home: Home = None,
    as_json: AsJson = False,
) -> None:
    """Store files as one data set, and show what was read and every guess."""
    options = parse_options(option or [])
    with connect(home) as client, display.console(stderr=True).status("Uploading and reading"):
        dataset = client.upload(files, name=name, options=options)
    if as_json:
        print(json.dumps(dataset, indent=2))
    else:
        dataset_display.show_dataset(dataset)


@app.command()
def datasets(
    name: Annotated[str | None, typer.Argument(help="A name or an id. Default: list all.")] = None,
    delete: Annotated[bool, typer.Option("--delete", help="Remove this upload for good.")] = False,
    home: Home = None,
    as_json: AsJson = False,
) -> None:
    """List the data sets, or show or delete one."""
    if delete and name is None:
        raise ClientError("Say which to delete, as in `bnode datasets NAME --delete`.")
    with connect(home) as client:
        if name is not None and delete:
            client.delete_dataset(name)
            print(f"Deleted {name}.")
        elif as_json:
            print(json.dumps(client.datasets() if name is None else client.dataset(name), indent=2))
        elif name is None:
            dataset_display.show_datasets(client.datasets())
        else:
            dataset_display.show_dataset(client.dataset(name))


def parse_options(settings: list[str]) -> dict[str, Any]:
    """Each is `key=value` or `key.name=value`. A key that is repeated makes a list."""
    options: dict[str, Any] = {}
    for setting in settings:
        key, equals, text = setting.partition("=")
        if not equals:
            raise ClientError(f"--option {setting} has no value: write it like --option header=2.")
        key, dot, name = key.strip().partition(".")
        value, earlier = {name: _value(text)} if dot else _value(text), options.get(key)
        if isinstance(value, dict) and isinstance(earlier, dict):
            value = earlier | value
        elif key in options:
            value = [*(earlier if isinstance(earlier, list) else [earlier]), value]
        options[key] = value
    return options


def _value(text: str) -> Any:
    """A whole number, a list or a mapping in JSON. All else is text, even `null` and `1.50`."""
    try:
        value = json.loads(text)
    except ValueError:
        return text
    return value if type(value) in (int, list, dict) else text
