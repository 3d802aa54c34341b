"""The calibration benchmark passes exact draws, and fails wrong ones that a verdict let through."""

import numpy as np
import pytest

from benchmarks.calibration.ranks import Run, calibrate


def runs(shift=0.0, width=1.0, verdict="converged"):
    normal = np.random.default_rng(0).normal
    return [Run({"x": normal()}, {"x": normal(shift, width, 400)}, verdict) for _ in range(200)]


def test_exact_draws_have_uniform_ranks_and_runs_that_did_not_pass_are_left_out():
    found = calibrate(runs() + runs(shift=3, verdict="not_converged"))["x"]
    assert found.coverage == pytest.approx(0.9, abs=0.05)
    assert min(found.p_place, found.p_width) > 0.01


def test_draws_that_are_shifted_too_wide_or_too_narrow_are_found_out():
    assert calibrate(runs(shift=0.4))["x"].p_place < 0.001
    assert calibrate(runs(width=1.5))["x"].p_width < 0.001
    assert calibrate(runs(width=0.6))["x"].p_width < 0.001
