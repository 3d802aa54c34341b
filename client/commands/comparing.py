"""`bnode compare`, which ranks jobs."""

from collections.abc import Iterator
from typing import Annotated

import typer
from rich.table import Column

from bnode.client.api import Client
from bnode.client.commands.arguments import AsJson
from bnode.client.comparison import Ranking
from bnode.client.display import console, show_json, show_table, show_warnings

COMPARED = {
    "elpd": "elpd",
    "se": "se",
    "difference": "difference",
    "difference_se": "its se",
    "p_loo": "p_loo",
}
# The standard error of a smaller difference in elpd is not to be relied on.
CLEAR_LEAD = 4

app = typer.Typer()


@app.command()
def compare(
    job_ids: Annotated[list[str], typer.Argument(help="Two or more dynamics jobs.")],
    as_json: AsJson = False,
) -> None:
    """Rank jobs on the same observations, by how well each predicts one that was left out."""
    with Client() as client:
        rows = client.compare(job_ids)
    if as_json:
        show_json(rows)
        return
    figures = (Column(title, justify="right", no_wrap=True) for title in COMPARED.values())
    show_table(
        [Column("job", no_wrap=True), *figures, Column("name", overflow="fold")],
        ([row["id"], *(f"{dict(row)[key]:.1f}" for key in COMPARED), row["name"]] for row in rows),
    )
    best, second = rows[:2]
    is_clear = -second["difference"] > max(CLEAR_LEAD, 2 * second["difference_se"])
    outcome = "predicts best" if is_clear else "leads, but by too little to tell it from the next"
    console().print(f"\nOn {best['observations']:,} observations, job {best['id']} {outcome}.")
    show_warnings(warning for row in rows for warning in _doubts(row))


def _doubts(row: Ranking) -> Iterator[str]:
    if not row["verdict"].startswith("converged"):
        yield f"The verdict on job {row['id']} is `{row['verdict']}`, so its score may be wrong."
    if row["unreliable"]:
        yield (
            f"In job {row['id']}, {row['unreliable']:,} of the observations sway the fit too much "
            "for this estimate, which may flatter it."
        )
