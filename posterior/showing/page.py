"""A report as HTML: a summary for a notebook, or a page that needs no other file."""

import json
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, Template

from bnode.posterior.showing import figures, text
from bnode.posterior.showing.drawing import with_plotly
from bnode.posterior.showing.figures import Report

SECTIONS = {
    "Fit": figures.fitted_paths,
    "Learned terms": figures.learned_terms,
    "Calibration": figures.calibration,
    "Chains": figures.traces,
}


def summary(report: Report, name: str) -> str:
    """The verdict, the scores and the parameters."""
    return _template("summary.html").render(_facts(report, name, details=False))


def page(report: Report, name: str, spec: Any) -> str:
    from plotly.offline import get_plotlyjs

    drawn = {title: list(map(with_plotly, panels(report))) for title, panels in SECTIONS.items()}
    return _template("page.html").render(
        _facts(report, name, details=True),
        diagnostics=list(text.checks(report)),
        figures=drawn,
        library=get_plotlyjs(),
        spec=json.dumps(spec, indent=2, ensure_ascii=False),
    )


def _facts(report: Report, name: str, *, details: bool) -> dict[str, Any]:
    return {
        "name": name,
        "scope": report["scope"],
        "verdict": report["verdict"],
        "scores": list(text.scores(report, details=details)),
        "parameters": list(text.parameters(report)),
        "titles": text.SUMMARY_TITLES,
        "warnings": text.warnings_beside_verdict(report),
    }


@cache
def _template(name: str) -> Template:
    return Environment(
        loader=FileSystemLoader(Path(__file__).parent), autoescape=True
    ).get_template(name)
