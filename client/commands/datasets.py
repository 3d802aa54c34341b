"""The commands for data sets. They need no running server, since a home's uploads are files."""

from pathlib import Path
from typing import Annotated

import typer

from bnode.client.commands.arguments import AsJson, Home, Options, connect, parse_options
from bnode.client.display.console import console, show_json
from bnode.client.display.datasets import show_dataset, show_datasets
from bnode.client.errors import ClientError

app = typer.Typer()


@app.command()
def upload(
    files: Annotated[
        list[Path], typer.Argument(help="HDF5, npz, IDX, CSV or xlsx; or class folders of images.")
    ],
    name: Annotated[str | None, typer.Option(help="Default: the first file's stem.")] = None,
    option: Options = None,
    home: Home = None,
    as_json: AsJson = False,
) -> None:
    """Store files as one data set, and show what was read and every guess."""
    options = parse_options(option)
    with connect(home) as client, console(stderr=True).status("Uploading and reading"):
        dataset = client.upload(files, name=name, options=options)
    (show_json if as_json else show_dataset)(dataset)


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
        if name is None:
            (show_json if as_json else show_datasets)(client.datasets())
        elif delete:
            client.delete_dataset(name)
            print(f"Deleted {name}.")
        else:
            (show_json if as_json else show_dataset)(client.dataset(name))
