"""`bnode sweep`, which queues a grid of jobs, and `bnode compare`, which ranks them."""

from collections.abc import Iterator, Sequence
from statistics import fmean, stdev
from typing import Annotated, Any

import typer
from rich.table import Column

from bnode.client.api import Client
from bnode.client.commands.arguments import AsJson, Overrides, Spec, load_spec
from bnode.client.commands.prediction import AsCsv
from bnode.client.commands.tables import print_csv
from bnode.client.comparison import SEED, Comparison
from bnode.client.display import console, show_json, show_table, show_warnings
from bnode.client.documents import Document

# What a terminal has room for, by the score that ranks the jobs. The rest is in the CSV.
BY_LOO = {"elpd": "elpd", "se": "se", "difference": "difference", "difference_se": "its se"}
BY_VALIDATION = {
    "validation_nll": "NLL",
    "validation_accuracy": "accuracy",
    "validation_rmse": "RMSE",
}
# The standard error of a smaller difference in elpd is not to be relied on.
CLEAR_LEAD = 4

app = typer.Typer()


@app.command()
def sweep(
    spec: Spec,
    grid: Annotated[
        list[str] | None,
        typer.Option(help="A key and its values, as in --grid prior.scale=0.3,1. Repeatable."),
    ] = None,
    seeds: Annotated[int | None, typer.Option(min=1, help="Run each with seeds 1 to this.")] = None,
    name: Annotated[str | None, typer.Option(help="Default: sweep- and six digits.")] = None,
    overrides: Overrides = None,
) -> None:
    """Queue a job for each combination of some values, and print the sweep's name."""
    from bnode.client.spec_file import parse_grid

    with Client() as client:
        jobs = client.sweep(
            load_spec(spec, overrides), parse_grid(grid or ()), seeds=seeds, name=name
        )
    screen, name = console(stderr=True), jobs[0]["spec"]["sweep"]["name"]
    show_warnings(dict.fromkeys(warning for job in jobs for warning in job["warnings"]), screen)
    screen.print(f"Queued {len(jobs)} jobs. `bnode compare` with this name gives their table:")
    console().print(name)


@app.command()
def compare(
    jobs: Annotated[list[str], typer.Argument(help="A sweep's name, or the ids of some jobs.")],
    as_json: AsJson = False,
    as_csv: AsCsv = False,
) -> None:
    """Rank jobs by how well each predicts the same observations, which it has not seen."""
    with Client() as client:
        found = client.comparison(jobs[0] if len(jobs) == 1 else jobs)
    rows = found.rows
    if as_json:
        show_json(rows)
    elif as_csv:
        print_csv({key: [row[key] for row in rows] for key in rows[0]})
    else:
        (_show_sweep if len(jobs) == 1 else _show_jobs)(found)
    show_warnings(_doubts(found), console(stderr=as_json or as_csv))


def _show_jobs(found: Comparison) -> None:
    scores, (best, second, *_) = _scores(found), found.rows
    figures = (Column(title, justify="right", no_wrap=True) for title in scores.values())
    show_table(
        [Column("job", no_wrap=True), *figures, Column("name", overflow="fold")],
        ([row["id"], *(_figure(key, [row]) for key in scores), row["name"]] for row in found.rows),
    )
    if found.settings:
        console().print()
        titles = [
            Column(it, overflow="fold") for it in ("setting", *(row["id"] for row in found.rows))
        ]
        show_table(
            titles, ([key, *(_setting(row[key]) for row in found.rows)] for key in found.settings)
        )
    if found.ranked_by == "elpd":
        is_clear = -second["difference"] > max(CLEAR_LEAD, 2 * second["difference_se"])
        outcome = (
            "predicts best" if is_clear else "leads, but by too little to tell it from the next"
        )
        console().print(f"\nOn {best['observations']:,} observations, job {best['id']} {outcome}.")
    else:
        console().print(f"\nOn the validation split, job {best['id']} has the lowest NLL.")


def _show_sweep(found: Comparison) -> None:
    """A row for each combination, with the mean and the deviation over its seeds."""
    keys, groups = [key for key in found.settings if key != SEED], dict[Any, list[Document]]()
    for row in found.rows:
        groups.setdefault(tuple(_setting(row[key]) for key in keys), []).append(row)
    ordered, by = list(groups.items()), found.ranked_by
    if by:
        means = {values: _known(by, rows) for values, rows in ordered}
        sign = -1 if by == "elpd" else 1
        ordered.sort(key=lambda it: (not means[it[0]], sign * fmean(means[it[0]] or [0])))
    scores = {key: title for key, title in _scores(found).items() if "se" not in key.split("_")}
    figures = (Column(title, justify="right", no_wrap=True) for title in scores.values())
    show_table(
        [*(Column(key, overflow="fold") for key in keys), *figures, "jobs"],
        (
            [*values, *(_figure(key, rows) for key in scores), _outcomes(rows)]
            for values, rows in ordered
        ),
    )
    source = "leave-one-out cross-validation" if by == "elpd" else "the validation split"
    console().print(f"\nScores are from {source}: the mean over the seeds, ± their deviation.")


def _scores(found: Comparison) -> dict[str, str]:
    titles = BY_LOO if found.ranked_by == "elpd" else BY_VALIDATION
    return {key: title for key, title in titles.items() if key in found.rows[0]}


def _known(key: str, rows: Sequence[Document]) -> list[float]:
    return [row[key] for row in rows if row[key] is not None]


def _figure(key: str, rows: Sequence[Document]) -> str:
    form = ".1f" if key in BY_LOO else ".2%" if key.endswith("accuracy") else ".4g"
    if not (values := _known(key, rows)):
        return ""
    spread = f" ± {stdev(values):{form.replace('4g', '2g')}}" if values[1:] else ""
    return f"{fmean(values):{form}}{spread}"


def _setting(value: object) -> str:
    return "-" if value is None else str(value)


def _outcomes(rows: Sequence[Document]) -> str:
    outcomes = [(row.get("verdict") or row["state"]).replace("_", " ") for row in rows]
    return ", ".join(f"{outcomes.count(each)} {each}" for each in dict.fromkeys(outcomes))


def _doubts(found: Comparison) -> Iterator[str]:
    if found.doubt:
        yield f"The rows are in no order. {found.doubt}"
    for row in found.rows:
        if row.get("verdict") and not row["verdict"].startswith("converged"):
            yield f"Job {row['id']} is `{row['verdict']}`, so its score may be wrong."
        if row.get("unreliable"):
            yield (
                f"In job {row['id']}, {row['unreliable']:,} of the observations sway the fit too "
                "much for its elpd, which may flatter it."
            )
