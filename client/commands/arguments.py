"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

JobId = Annotated[str, typer.Argument(help="As `submit` and `jobs` print it.")]
Spec = Annotated[str, typer.Argument(help="A YAML or JSON file, or a preset such as mnist-sgld.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", help="Override one key, as in --set run.epochs=3.")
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
