"""The parts of a report as lines of text, each after its title.

A part is shown if it is there, so any kind of job can be. A score or a plain value that has no
format here goes under its own name.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

Document = Mapping[str, Any]

SCORES = {
    "accuracy": "accuracy {:.2%}",
    "rmse": "RMSE {:.4g}",
    "nll": "NLL {:.3f}",
    "crps": "CRPS {:.4g}",
    "brier": "Brier {:.3f}",
    "ece": "ECE {:.3f}",
}
# The verdict speaks of the baselines, and the details of the coverage and the classes.
SHOWN_ELSEWHERE = ("blind_", "coverage", "balanced_", "auroc", "average_precision")
MIXING = {
    "rhat": ("R-hat", "{:.3f}"),
    "ess_bulk": ("bulk ESS", "{:.0f}"),
    "ess_tail": ("tail ESS", "{:.0f}"),
}
SUMMARY_TITLES = ("mean", "sd", "5%", "95%", "R-hat", "ESS")
MIN_DIGITS, MAX_DIGITS = 4, 16
USUAL_KEYS = (
    *("id", "name", "state", "draws", "final", "scored_draws", "scored_thin"),
    *("format_version", "thin"),
)
# Accuracy says little once the commonest class has this many times the examples of the rarest.
IMBALANCE = 3
MOST_LISTED_CLASSES = 12


def scores(report: Document, *, details: bool) -> Iterator[tuple[str, str]]:
    for split, own in sorted((report["scores"] or {}).items(), reverse=True):
        count = f"  ({own['examples']} examples)" if "examples" in own else ""
        yield split, _format_scores(own) + count
        yield from (("", line) for line in _imbalanced_classes(own))
        yield from (("", line) for line in _score_details(own) if details)


def parameters(report: Document) -> Iterator[list[str]]:
    """Each one's name, and its cells under `SUMMARY_TITLES`."""
    return ([name, *_summary_cells(it)] for name, it in (report.get("parameters") or {}).items())


def checks(report: Document) -> Iterator[tuple[str, str]]:
    yield from _model_checks(report)
    yield from _diagnostics(report["diagnostics"] or {})
    yield from _own_parts(report)
    line = "chain {chain} at step {step}, back to {back_to}: {cause}"
    yield from (("diverged", line.format_map(each)) for each in report.get("divergences", ()))


def warnings_beside_verdict(report: Document) -> list[str]:
    said = tuple(it["message"] for it in report["verdict"]["findings"]) if report["verdict"] else ()
    return [warning for warning in report["warnings"] if not warning.startswith(said)]


def _imbalanced_classes(scores: Document) -> Iterator[str]:
    """A line for each class, from the rarest on."""
    rows = sorted(scores.get("by_class") or (), key=lambda row: row["examples"])
    if rows and rows[-1]["examples"] >= IMBALANCE * rows[0]["examples"]:
        forms = {"recall": "recall {:.1%}", "auroc": "AUROC {:.3f}"}
        forms["average_precision"] = "average precision {:.3f}"
        for row in rows[:MOST_LISTED_CLASSES]:
            figures = "  ".join(formatted(form, row[name]) for name, form in forms.items())
            yield f"class {row['label']}: {figures}  ({row['examples']} examples)"


def _summary_cells(summary: Document) -> list[str]:
    mean, low, high = (estimate(summary[key], summary["sd"]) for key in ("mean", "q05", "q95"))
    mixing = formatted("{:.3f}", summary["rhat"]), formatted("{:.0f}", summary["ess_bulk"])
    return [mean, formatted("{:.3g}", summary["sd"]), low, high, *mixing]


def estimate(value: float | None, deviation: float | None) -> str:
    """The value, down to the second digit of its standard deviation."""
    digits = MIN_DIGITS
    if value and deviation:
        digits = 2 + math.floor(math.log10(abs(value))) - math.floor(math.log10(deviation))
    return formatted(f"{{:.{min(max(digits, MIN_DIGITS), MAX_DIGITS)}g}}", value)


def _format_scores(scores: Document) -> str:
    known = [formatted(form, scores[name]) for name, form in SCORES.items() if name in scores]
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
        areas = (f"{formatted('{:.3f}', x)} by {in_words(by)}" for by, x in other["auroc"].items())
        yield f"AUROC against {other['dataset']!r}: {', '.join(areas)}"


def _model_checks(report: Document) -> Iterator[tuple[str, str]]:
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
            yield title, "  ".join(f"{in_words(k)} {formatted(form, x)}" for k, x in values.items())
    if seen := diagnostics.get("transitions"):
        steps = seen["steps"] * len(seen["diverging"])
        yield "diverging", f"{sum(seen['diverging'])} of {steps} steps after burn-in"
    if widenings := diagnostics.get("widenings"):
        ratios = ", ".join(f"{each:.3g}" if each else "unstable" for each in widenings)
        yield "step size", f"the draws' width over the posterior's, at worst: {ratios}"
    if kinetic := diagnostics.get("kinetic_temperature"):
        means = ", ".join(formatted("{:.3g}", mean) for mean in kinetic["means"])
        yield "momentum", f"kinetic temperature {means}, for a target of {kinetic['target']:g}"
    if check := diagnostics.get("tolerance"):
        mean, most = (formatted("{:.2g}", check[key]) for key in ("mean_change", "max_change"))
        yield "solver", f"a tighter one moves predictions by {mean} on average, {most} at most"


def _own_parts(report: Document) -> Iterator[tuple[str, str]]:
    """The title and the line of each number or text that a kind of job adds to its report."""
    for name, part in report.items():
        if name not in USUAL_KEYS and isinstance(part, int | float | str):
            yield in_words(name), format(part, ".4g" if isinstance(part, float) else "")


def in_words(name: str) -> str:
    return name.replace("_", " ")


def formatted(form: str, value: float | None) -> str:
    """Fills in the form, with n/a for the null that the API sends for a number not finite."""
    return form.partition("{")[0] + "n/a" if value is None else form.format(value)
