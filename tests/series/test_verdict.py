"""What the verdict on a dynamics job lets pass, and what it does not."""

import numpy as np
import pytest

from bnode.posterior.diagnosing.mixing import measure_mixing
from bnode.posterior.diagnosing.tracing import Traces
from bnode.posterior.report.series import ParameterSummary
from bnode.posterior.series.convergence import mixing_findings


@pytest.mark.parametrize(
    ("draws", "rhat", "bulk", "tail", "codes"),
    [
        (1000, 1.009, 400, 400, []),
        (1000, 1.011, 400, 400, ["rhat"]),
        (1000, 1.009, 399, 400, ["ess"]),
        (1000, 1.009, 400, 399, ["ess"]),
        (64, 1.04, 100, 50, []),
    ],
)
def test_a_parameter_meets_the_limits_for_the_draws_of_its_summary(draws, rhat, bulk, tail, codes):
    exact = np.random.default_rng(0).normal(size=(2, 4, 64))
    mixing = measure_mixing(Traces(list(range(64)), ["x"], exact[1:], exact[0]))
    summary = ParameterSummary.model_construct(rhat=rhat, ess_bulk=bulk, ess_tail=tail)
    findings = mixing_findings(mixing, {"k": summary}, draws, final=True)
    assert [finding.code for finding in findings] == codes
