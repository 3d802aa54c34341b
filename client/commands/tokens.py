"""The commands for named tokens. They need no running server, only its home."""

import json
from typing import Annotated

import typer
from rich.table import Column, Table

from bnode.client import display
from bnode.client.commands.arguments import AsJson, Home
from bnode.client.commands.connection import connect

Name = Annotated[str, typer.Argument(help="Who or what holds it, such as ada or nightly-ci.")]

token = typer.Typer(help="Give others access, and take it away.", no_args_is_help=True)
app = typer.Typer()
app.add_typer(token, name="token")


@token.command()
def create(
    name: Name,
    read_only: Annotated[
        bool, typer.Option("--read-only", help="It may only read, download, validate and predict.")
    ] = False,
    home: Home = None,
) -> None:
    """Make a token and print it, this once."""
    with connect(home) as client:
        print(client.create_token(name, read_only=read_only)["token"])
    display.console(stderr=True).print("Its holder sets it as BNODE_TOKEN. It is not shown again.")


@token.command("list")
def list_tokens(home: Home = None, as_json: AsJson = False) -> None:
    """List the tokens by name."""
    with connect(home) as client:
        tokens = client.tokens()
    if as_json:
        print(json.dumps(tokens, indent=2))
        return
    table = Table(Column("name", overflow="fold"), "access", "created", box=None, pad_edge=False)
    for each in tokens:
        access = "read-only" if each["read_only"] else "full"
        table.add_row(each["name"], access, each["created_at"].partition("T")[0])
    display.console().print(table, soft_wrap=False)


@token.command()
def revoke(name: Name, home: Home = None) -> None:
    """End a token's access at once. Its jobs go on."""
    with connect(home) as client:
        client.revoke_token(name)
    print(f"Revoked {name}.")
