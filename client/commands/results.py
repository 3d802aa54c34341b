"""The commands that show or save what a job has made: its report, draws and metrics.

Each part of a report is printed if it is there, so any kind of job can be shown. A score or a plain
value that has no format here is printed under its own name.
"""

import math
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal
from rich.table import Column

from bnode.client.api import Client
from bnode.client.commands.arguments import AsJson, Chains, FirstDraw, JobId, Output, StopDraw, Thin
from bnode.client.display import console, show_facts, show_json, show_table, show_warnings
from bnode.client.documents import ACTIVE_STATES, Document, Report, Verdict
from bnode.client.errors import ClientError
from bnode.client.partial_file import partial_file

SCORES = {
    "accuracy": "accuracy {:.2%}",
    "rmse": "RMSE {:.4g}",
    "nll": "NLL {:.3f}",
    "crps": "CRPS {:.4g}",
    "brier": "Brier {:.3f}",
    "ece": "ECE {:.3f}",
}
# The verdict speaks of the baselines, and the details of the coverage.
SHOWN_ELSEWHERE = ("blind_", "coverage")
MIXING = {
    "rhat": ("R-hat", "{:.3f}"),
    "ess_bulk": ("bulk ESS", "{:.0f}"),
    "ess_tail": ("tail ESS", "{:.0f}"),
}
SUMMARY_TITLES = ("mean", "sd", "5%", "95%", "R-hat", "ESS")
MIN_DIGITS, MAX_DIGITS = 4, 16
STYLES = {"converged": "bold green", "poor_fit": "bold red"}

app = typer.Typer()


@app.command()
def report(job_id: JobId, as_json: AsJson = False) -> None:
    """Show a job's scores, its diagnostics and the verdict on it, also while it runs."""
    with Client() as client:
        found = client.report(job_id)
    if as_json:
        show_json(found)
        return
    if found["scores"] is None and found["verdict"] is None:
        raise ClientError(
            "The job has no report yet: the first comes some seconds after its first draw."
            if found["state"] in ACTIVE_STATES
            else f"The job ended as {found['state']} before it had a report."
        )
    console().print(f"Job {found['id']} ({found['state']}): {found['name']}")
    if scope := found["scope"]:
        console().print(scope["description"])
        if found["final"] and found["state"] != "succeeded":
            console().print("The job has been extended since, and this report leaves that out.")
    show_report(found, details=True)


@app.command()
def download(
    job_id: JobId,
    output: Output = None,
    chain: Chains = None,
    start: FirstDraw = None,
    stop: StopDraw = None,
    thin: Thin = None,
    parameter: Annotated[
        list[str] | None, typer.Option(help="Only this one, or layer (layers.7). Repeatable.")
    ] = None,
) -> None:
    """Save a job's draws as one file, also while it runs. Repeat it to resume a download."""
    with Client() as client:
        saved = client.download(
            job_id,
            output,
            chains=chain,
            start=start,
            stop=stop,
            thin=thin,
            parameters=parameter,
            progress=True,
        )
    announce_download(saved)


def announce_download(path: Path) -> None:
    console().print(f"Saved the draws to {path} ({decimal(path.stat().st_size)}).")


@app.command()
def metrics(
    job_id: JobId,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", dir_okay=False, help="Default: print it.")
    ] = None,
    name: Annotated[list[str] | None, typer.Option(help="Only this metric. Repeatable.")] = None,
    chain: Chains = None,
    start: Annotated[int | None, typer.Option(help="The first step, counting from 1.")] = None,
    stop: Annotated[int | None, typer.Option(help="The step to stop before.")] = None,
) -> None:
    """Write a job's metrics as CSV, with a row for each step of each chain."""
    with Client() as client:
        table = client.metrics_csv(job_id, name, chains=chain, start=start, stop=stop)
        if output is None:
            sys.stdout.buffer.writelines(table)
            return
        with partial_file(output) as partial:
            partial.begin()
            partial.file.writelines(table)
            partial.finish()
    console().print(f"Saved the metrics to {output}.")


def show_report(report: Report, *, details: bool = False) -> None:
    """Prints scores, parameters, warnings and the verdict. `details` adds the diagnostics."""
    for split, scores in sorted((report["scores"] or {}).items(), reverse=True):
        count = f"  ({scores['examples']} examples)" if "examples" in scores else ""
        show_facts([(split, _format_scores(scores) + count)])
        show_facts(("", line) for line in _score_details(scores) if details)
    if parameters := report["parameters"]:
        figures = (Column(title, justify="right") for title in SUMMARY_TITLES)
        rows = ([name, *_summary_cells(summary)] for name, summary in parameters.items())
        show_table([Column("parameter", overflow="fold"), *figures], rows)
    if details:
        show_facts([*_model_checks(report), *_diagnostics(report["diagnostics"] or {})])
        show_facts(_own_parts(report))
        line = "chain {chain} at step {step}, back to {back_to}: {cause}"
        show_facts(("diverged", line.format_map(each)) for each in report["divergences"])
    verdict = report["verdict"]
    in_verdict = tuple(finding["message"] for finding in verdict["findings"]) if verdict else ()
    show_warnings(warning for warning in report["warnings"] if not warning.startswith(in_verdict))
    if verdict:
        _show_verdict(verdict)


def _show_verdict(verdict: Verdict) -> None:
    screen, status = console(), verdict["status"]
    screen.print(f"\nVerdict: {in_words(status)}", style=STYLES.get(status, "bold yellow"))
    screen.print(textwrap.fill(verdict["summary"], screen.width))
    for finding in verdict["findings"]:
        for mark, text in (("- ", finding["message"]), ("  ", finding["advice"])):
            screen.print(textwrap.fill(mark + text, screen.width, subsequent_indent="  "))


def _summary_cells(summary: Document) -> list[str]:
    mean, low, high = (_estimate(summary[key], summary["sd"]) for key in ("mean", "q05", "q95"))
    mixing = _format("{:.3f}", summary["rhat"]), _format("{:.0f}", summary["ess_bulk"])
    return [mean, _format("{:.3g}", summary["sd"]), low, high, *mixing]


def _estimate(value: float | None, deviation: float | None) -> str:
    """The value, down to the second digit of its standard deviation."""
    digits = MIN_DIGITS
    if value and deviation:
        digits = 2 + math.floor(math.log10(abs(value))) - math.floor(math.log10(deviation))
    return _format(f"{{:.{min(max(digits, MIN_DIGITS), MAX_DIGITS)}g}}", value)


def _format_scores(scores: Document) -> str:
    known = [_format(form, scores[name]) for name, form in SCORES.items() if name in scores]
    others = [
        f"{in_words(name)} {value:.4g}"
        for name, value in scores.items()
        if isinstance(value, float) and name not in SCORES and not name.startswith(SHOWN_ELSEWHERE)
    ]
    return "  ".join(known + others)


def _score_details(scores: Document) -> Iterator[str]:
    for name, own in scores.get("states", {}).items():
        yield f"{name}: {_format_scores(own)}  90% bands hold {own['coverage']:.1%}"
    if scores.get("draws", 1) > 1 and "single_draw" in scores:
        yield f"one draw alone: {_format_scores(scores['single_draw'])}"
    if intervals := scores.get("intervals"):
        held = ("{level:.0%} hold {coverage:.1%}".format_map(interval) for interval in intervals)
        yield f"intervals: {', '.join(held)}"
    if other := scores.get("out_of_distribution"):
        areas = (f"{_format('{:.3f}', x)} by {in_words(by)}" for by, x in other["auroc"].items())
        yield f"AUROC against {other['dataset']!r}: {', '.join(areas)}"


def _model_checks(report: Report) -> Iterator[tuple[str, str]]:
    if loo := report.get("loo"):
        line = "elpd {elpd:.1f}  se {se:.1f}  p_loo {p_loo:.1f}  high Pareto k {unreliable}"
        yield "LOO", line.format_map(loo)
    for name, patterns in (report.get("residuals") or {}).items():
        sizes = (
            f"{kind} {it['size']:.2f} (p {it['p_value']:.2g})"
            for kind, it in patterns.items()
            if it
        )
        if line := "  ".join(sizes):
            yield "residuals", f"{name}: {line}"


def _diagnostics(diagnostics: Document) -> Iterator[tuple[str, str]]:
    """The title and the line of each diagnostic."""
    mixing = diagnostics.get("mixing") or {}
    for key, (title, form) in MIXING.items():
        if spread := mixing.get(key):
            values = {**spread, "log density": mixing["log_density"][key]}
            yield title, "  ".join(f"{in_words(k)} {_format(form, x)}" for k, x in values.items())
    if seen := diagnostics.get("transitions"):
        steps = seen["steps"] * len(seen["diverging"])
        yield "diverging", f"{sum(seen['diverging'])} of {steps} steps after burn-in"
    if widenings := diagnostics.get("widenings"):
        ratios = ", ".join(f"{each:.3g}" if each else "unstable" for each in widenings)
        yield "step size", f"the draws' width over the posterior's, at worst: {ratios}"
    if kinetic := diagnostics.get("kinetic_temperature"):
        means = ", ".join(_format("{:.3g}", mean) for mean in kinetic["means"])
        yield "momentum", f"kinetic temperature {means}, for a target of {kinetic['target']:g}"
    if check := diagnostics.get("tolerance"):
        mean, most = (_format("{:.2g}", check[key]) for key in ("mean_change", "max_change"))
        yield "solver", f"a tighter one moves predictions by {mean} on average, {most} at most"


def _own_parts(report: Report) -> Iterator[tuple[str, str]]:
    """The title and the line of each number or text that a kind of job adds to its report."""
    for name, part in report.items():
        if name not in Report.__annotations__ and isinstance(part, int | float | str):
            yield in_words(name), format(part, ".4g" if isinstance(part, float) else "")


def in_words(name: str) -> str:
    return name.replace("_", " ")


def _format(form: str, value: float | None) -> str:
    """Fills in the form, with n/a for the null that the API sends for a number not finite."""
    return form.partition("{")[0] + "n/a" if value is None else form.format(value)
