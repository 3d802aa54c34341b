"""A job's report, for a terminal."""

import math
import textwrap
from collections.abc import Iterator

from rich.console import Console
from rich.table import Column, Table

from bnode.client.documents import Document, Report

SCORES = {
    "accuracy": "accuracy {:.2%}",
    "rmse": "RMSE {:.4g}",
    "nll": "NLL {:.3f}",
    "crps": "CRPS {:.4g}",
    "brier": "Brier {:.3f}",
    "ece": "ECE {:.3f}",
}
SUMMARY_TITLES = ("mean", "sd", "5%", "95%", "R-hat", "ESS")
# A float64 has no more digits than these.
MIN_DIGITS, MAX_DIGITS = 4, 16
STYLES = {"converged": "bold green", "poor_fit": "bold red"}


def show_scores(screen: Console, report: Report, *, details: bool = False) -> None:
    for split, scores in sorted((report["scores"] or {}).items(), reverse=True):
        screen.print(f"{split:<10} {_figures(scores)}  ({scores['examples']} examples)")
        for line in _details(scores) if details else ():
            screen.print(f"{'':<10} {line}")


def show_diagnostics(screen: Console, report: Report) -> None:
    for title, line in _diagnostics(report["diagnostics"] or {}):
        screen.print(f"{title:<10} {line}")
    for divergence in report["divergences"]:
        line = "chain {chain} at step {step}, back to {back_to}: {cause}".format_map(divergence)
        screen.print(f"{'diverged':<10} {line}")


def show_parameters(screen: Console, report: Report) -> None:
    if parameters := report.get("parameters"):
        figures = (Column(title, justify="right") for title in SUMMARY_TITLES)
        table = Table(Column("parameter", overflow="fold"), *figures, box=None, pad_edge=False)
        for name, summary in parameters.items():
            table.add_row(name, *_summary_cells(summary))
        screen.print(table, soft_wrap=False)


def show_verdict(screen: Console, report: Report) -> None:
    if (verdict := report["verdict"]) is None:
        return
    status = verdict["status"]
    screen.print(f"\nVerdict: {status.replace('_', ' ')}", style=STYLES.get(status, "bold yellow"))
    screen.print(textwrap.fill(verdict["summary"], screen.width))
    for finding in verdict["findings"]:
        for mark, text in (("- ", finding["message"]), ("  ", finding["advice"])):
            screen.print(textwrap.fill(mark + text, screen.width, subsequent_indent="  "))


def unsaid_warnings(report: Report) -> list[str]:
    """Those that the verdict does not repeat."""
    findings = report["verdict"]["findings"] if report["verdict"] else []
    said = tuple(finding["message"] for finding in findings)
    return [warning for warning in report["warnings"] if not warning.startswith(said)]


def _summary_cells(summary: Document) -> list[str]:
    mean, low, high = (_estimate(summary[key], summary["sd"]) for key in ("mean", "q05", "q95"))
    mixing = _filled("{:.3f}", summary["rhat"]), _filled("{:.0f}", summary["ess_bulk"])
    return [mean, _filled("{:.3g}", summary["sd"]), low, high, *mixing]


def _estimate(value: float | None, deviation: float | None) -> str:
    """The value, down to the second digit of its standard deviation."""
    digits = MIN_DIGITS
    if value and deviation:
        digits = 2 + math.floor(math.log10(abs(value))) - math.floor(math.log10(deviation))
    return _filled(f"{{:.{min(max(digits, MIN_DIGITS), MAX_DIGITS)}g}}", value)


def _figures(scores: Document) -> str:
    return "  ".join(_filled(form, scores[name]) for name, form in SCORES.items() if name in scores)


def _details(scores: Document) -> Iterator[str]:
    for name, own in scores.get("states", {}).items():
        yield f"{name}: {_figures(own)}  90% bands hold {own['coverage']:.1%}"
    if scores.get("draws", 1) > 1 and "single_draw" in scores:
        yield f"one draw alone: {_figures(scores['single_draw'])}"
    if intervals := scores.get("intervals"):
        held = ("{level:.0%} hold {coverage:.1%}".format_map(interval) for interval in intervals)
        yield f"intervals: {', '.join(held)}"
    if other := scores.get("out_of_distribution"):
        areas = (
            f"{_filled('{:.3f}', area)} by {measure.replace('_', ' ')}"
            for measure, area in other["auroc"].items()
        )
        yield f"AUROC against {other['dataset']!r}: {', '.join(areas)}"


def _diagnostics(diagnostics: Document) -> Iterator[tuple[str, str]]:
    mixing = diagnostics.get("mixing") or {}
    for key, title, form in (
        ("rhat", "R-hat", "{:.3f}"),
        ("ess_bulk", "bulk ESS", "{:.0f}"),
        ("ess_tail", "tail ESS", "{:.0f}"),
    ):
        if spread := mixing.get(key):
            values = {**spread, "log density": mixing["log_density"][key]}
            parts = (f"{name.replace('_', ' ')} {_filled(form, x)}" for name, x in values.items())
            yield title, "  ".join(parts)
    if seen := diagnostics.get("transitions"):
        steps = seen["steps"] * len(seen["diverging"])
        yield "diverging", f"{sum(seen['diverging'])} of {steps} steps after burn-in"
    if widenings := diagnostics.get("widenings"):
        ratios = ", ".join(f"{each:.3g}" if each else "unstable" for each in widenings)
        yield "step size", f"the draws' width over the posterior's, at worst: {ratios}"
    if kinetic := diagnostics.get("kinetic_temperature"):
        means = ", ".join(_filled("{:.3g}", mean) for mean in kinetic["means"])
        yield "momentum", f"kinetic temperature {means}, for a target of {kinetic['target']:g}"
    if check := diagnostics.get("tolerance"):
        mean, most = (_filled("{:.2g}", check[key]) for key in ("mean_change", "max_change"))
        yield "solver", f"a tighter one moves predictions by {mean} on average, {most} at most"


def _filled(form: str, value: float | None) -> str:
    """The API sends null for a number that is not finite."""
    return form.partition("{")[0] + "n/a" if value is None else form.format(value)
