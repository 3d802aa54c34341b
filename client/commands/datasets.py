"""The commands for data sets. They need no running server, since a home's uploads are files."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal
from rich.table import Column

from bnode.client.commands.arguments import AsJson, Home, Options, parse_options
from bnode.client.connecting import connect
from bnode.client.display import console, show_facts, show_json, show_table, split_sizes
from bnode.client.documents import Dataset
from bnode.client.errors import ClientError

MOST_LISTED = 30
ROLES_HEADING = "For a classification or regression job only, not for `task: dynamics`:"
# The server lists its guesses at a table's target and features among those at how to read it.
ROLE_GUESS = re.compile(
    r"[Ss]et (data\.(target|features|group)|`likelihood)|one feature for each|gets a feature"
    r"|^Rows with no .* are left out"
)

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


def show_datasets(datasets: Iterable[Dataset]) -> None:
    def cells(dataset: Dataset) -> list[str]:
        identity = dataset["name"], "built in" if dataset["built_in"] else dataset["id"]
        return [*identity, f"{sum(dataset['splits'].values()):,}", *_input_and_labels(dataset)]

    name = Column("name", overflow="fold")
    show_table([name, "id", "examples", "input", "labels"], map(cells, datasets))


def _input_and_labels(dataset: Dataset) -> tuple[str, str]:
    if not dataset["problem"]:
        labels = f"{len(dataset['classes'])} classes" if dataset["classes"] else "values"
        return str(dataset["input_shape"]), labels
    # Such a table is sound. It only lacks default roles for a network, as most series do.
    if columns := dataset["columns"]:
        return f"{len(columns):,} columns", "as the job says"
    return "", "has a problem"


def show_dataset(dataset: Dataset) -> None:
    files = [f"{file['name']} ({decimal(file['bytes'])})" for file in dataset["files"]]
    columns = dataset["columns"] or ()
    gaps = [
        f"{c['missing']:,} in {c['name']} from {c['first_missing']}"
        for c in columns
        if c["missing"]
    ]
    facts = {
        "name": dataset["name"],
        "id": dataset["id"],
        "read from": files and f"{_listed(files)}, as {dataset['format']}",
        "sha256": dataset["sha256"],
        "examples": split_sizes(dataset["splits"]),
        "columns": _listed([f"{column['name']} ({column['type']})" for column in columns]),
        "missing": _listed(gaps),
    }
    roles = {
        "input": dataset["input_shape"] and f"{dataset['input_shape']} {dataset['input_dtype']}",
        "target": dataset["target"],
        "classes": _classes(dataset),
        "values": not dataset["classes"] and dataset["target_size"],
    }
    guesses, problem = dataset["guesses"], dataset["problem"]
    if not columns:
        _show_part(facts | roles, guesses, problem)
        return
    _show_part(facts, [guess for guess in guesses if not ROLE_GUESS.search(guess)], None)
    console().print(f"\n{ROLES_HEADING}")
    _show_part(roles, list(filter(ROLE_GUESS.search, guesses)), problem, "Such a job")


def _show_part(
    facts: Mapping[str, object], guesses: Sequence[str], problem: str | None, job: str = "A job"
) -> None:
    show_facts(facts.items())
    for guess in guesses:
        console().print(f"Guess: {guess}", style="yellow")
    if problem:
        console().print(f"{job} will be refused as it stands: {problem}", style="red")


def _classes(dataset: Dataset) -> str:
    names, counts = dataset["classes"] or (), dataset["class_counts"]
    if counts is None:
        return _listed([str(name) for name in names])
    return _listed([f"{name} ({count:,})" for name, count in zip(names, counts, strict=True)])


def _listed(items: Sequence[str]) -> str:
    rest = f" and {len(items) - MOST_LISTED:,} more" if len(items) > MOST_LISTED else ""
    return ", ".join(items[:MOST_LISTED]) + rest
