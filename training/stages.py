"""Runs a job in ever longer stages, until its chains converge or its time is spent.

Each stage extends the one before, so the draws are those of a single run of the final length.
"""

import math
import time
from collections.abc import Callable
from typing import TypeVar

from bnode.posterior.report.convergence import CURED_BY_TIME, shortfall
from bnode.posterior.report.schema import Evaluation, Finding, Status
from bnode.spec.extension import doubled
from bnode.spec.job import SpecT

# Of `run.max_seconds`: what is kept back for a report before any has been timed, and for the start
# and the end of the worker, which its own clock does not see.
FIRST_REPORT_SHARE, MARGIN_SHARE = 0.15, 0.04
# The next report may take this many times as long as the last, as it has more draws.
REPORT_GROWTH = 2
# Chains that stand almost still have an R-hat with no bound.
MOST_SHORTFALL = 1000

Report = TypeVar("Report", bound=Evaluation)


def run_in_stages(
    spec: SpecT,
    sample: Callable[[SpecT, float], SpecT],
    report: Callable[[SpecT], Report],
    started: float,
) -> tuple[SpecT, Report]:
    """Gives the spec of the run that was made, and its report.

    Args:
        spec: That of the first stage, which is the only one unless it has `run.until`.
        sample: Goes on from where it last ended, up to the spec's last step or about to a deadline.
            It gives the spec of the steps that it has then taken.
        report: Judges all the draws so far.
        started: When the job's time began. Like a deadline, it is a value of `time.monotonic()`.
    """
    seconds = spec.run.max_seconds or math.inf
    end = started + (1 - MARGIN_SHARE) * seconds
    reserve = FIRST_REPORT_SHARE * (spec.run.max_seconds or 0)
    done = 0
    while True:
        began = time.monotonic()
        planned, spec = spec.run.steps, sample(spec, end - reserve)
        sampled, evaluation = time.monotonic(), report(spec)
        reserve = REPORT_GROWTH * (time.monotonic() - sampled)
        codes = {finding.code for finding in evaluation.verdict.findings}
        has_ended = spec.run.steps == planned and not spec.run.until
        if has_ended or codes.isdisjoint(CURED_BY_TIME):
            return spec, evaluation
        step_seconds, done = (sampled - began) / max(1, spec.run.steps - done), spec.run.steps
        sampling_seconds = (done - spec.run.burn_in) * step_seconds
        # A stage that added less than a tenth would only repeat the last report.
        is_late = end - reserve - time.monotonic() < sampling_seconds / 10
        if is_late or not spec.run.until or doubled(spec) == spec:
            return spec, _out_of_time(evaluation, seconds, sampling_seconds)
        spec = doubled(spec)


def _out_of_time(evaluation: Report, seconds: float, sampling_seconds: float) -> Report:
    mixing = evaluation.diagnostics.mixing
    factor = min(max(2.0, shortfall(mixing) if mixing else 0), MOST_SHORTFALL)
    more = math.ceil(float(f"{max(seconds / 2, factor * sampling_seconds):.1g}"))
    finding = Finding(
        code="out_of_time",
        status=Status.INCONCLUSIVE,
        message=f"The job's {seconds:g} s are spent. By R-hat and ESS, it would have to sample for "
        f"about {float(f'{factor:.2g}'):,.0f} times as long, or far longer if its chains sit in "
        "different modes.",
        advice=f"To go on, resume it with a max_seconds of {more}.",
    )
    verdict = evaluation.verdict
    verdict = verdict.model_copy(update={"findings": [*verdict.findings, finding]})
    return evaluation.model_copy(update={"verdict": verdict})
