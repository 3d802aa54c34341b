"""Parameters that the data push against a bound of their prior."""

from collections.abc import Iterator, Mapping

from bnode.posterior.report.schema.dynamics import ParameterSummary
from bnode.posterior.report.schema.verdict import Finding, Status
from bnode.spec.dynamics.model import SeriesModel
from bnode.spec.dynamics.priors import Prior

# The gap from a bound to the 90% interval, as a share of that interval. It is 0.033 for a normal
# that is cut at its mode, and 0.06 for one cut a deviation away.
PRESSED_GAP = 0.05
# An interval over this share of the prior's spread may lie at the bound because the prior does.
INFORMED_WIDTH = 0.8
MOST_NAMED = 5


def bound_findings(
    model: SeriesModel, parameters: Mapping[str, ParameterSummary]
) -> Iterator[Finding]:
    priors, pressed = model.unknowns(series=1), []
    for label, summary in parameters.items():
        name = label.partition("[")[0]
        prior, _ = priors[name]
        # No state or noise that has to be positive can be given room below 0.
        floor = prior.least if name in model.parameters else 0.0
        if bound := _pressed_bound(prior, summary, floor):
            pressed.append(f"{label} at its {bound}")
    if pressed:
        rest = f" and {len(pressed) - MOST_NAMED} more" * (len(pressed) > MOST_NAMED)
        yield Finding(
            code="prior_bound",
            status=Status.CONVERGED_WITH_CAVEATS,
            message=f"The draws pile up against a prior's bound: {', '.join(pressed[:MOST_NAMED])}"
            f"{rest}. The data may call for a value beyond it.",
            advice="Widen the bound, unless it is a true limit. Check the rates' signs and units "
            "too: for dates they are per data.time_unit.",
        )


def _pressed_bound(prior: Prior, summary: ParameterSummary, floor: float) -> str | None:
    (low, high), width = prior.support, summary.q95 - summary.q05
    if width > INFORMED_WIDTH * prior.bulk[1]:
        return None
    if high - summary.q95 <= PRESSED_GAP * width:
        return f"upper bound of {high:g}"
    if low != floor and summary.q05 - low <= PRESSED_GAP * width:
        return f"lower bound of {low:g}"
    return None
