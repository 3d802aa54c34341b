"""From an upload to numbers with intervals, with no word typed into the editor."""

import re

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

RATE, STARTS = 0.5, np.arange(8) + 2.0


def logistic(start, times):
    return 50 / (1 + (50 / start - 1) * np.exp(-RATE * times))


def upload(visitor, server, frame, path):
    frame.to_csv(path, index=False)
    visitor.excuse("422")
    page = visitor.enter(server, "new")
    page.get_by_text("Upload a data set").click()
    page.get_by_label("Drop its files here").set_input_files(path)
    visitor.spec(path.stem)
    return page


def submit(visitor):
    visitor.press("Submit job")
    expect(visitor.page.locator(".job-heading .badge")).to_have_text("succeeded", timeout=240_000)
    job_id = visitor.page.url.rpartition("/")[2]
    visitor.press("Posterior", "link")
    return job_id


def test_a_table_gives_predictions_with_intervals(visitor, server, tmp_path):
    random = np.random.default_rng(0)
    heat = random.uniform(0, 1, 60).round(3)
    frame = pd.DataFrame({"kelvin": 293 + heat / 5 + random.normal(0, 0.01, 60), "heat": heat})
    page = upload(visitor, server, frame, tmp_path / "bath.csv")
    expect(page.get_by_label("What to do with it")).to_have_value("regress")
    visitor.choose("Column to predict", "kelvin")
    visitor.choose("How long", "Up to a minute")
    submit(visitor)

    (path := tmp_path / "asked.csv").write_text("heat\n0.5\n")
    page.get_by_label("Drop files here").set_input_files(path)
    cells = page.get_by_role("region", name="Predictions").get_by_role("cell")
    expect(cells).to_have_count(6)
    lower, upper = (float(cell.inner_text()) for cell in cells.all()[2:4])
    assert 293.05 < lower < 293.1 < upper < 293.15


@pytest.mark.timeout(600)
def test_time_series_give_a_forecast_and_each_is_shown(visitor, server, tmp_path):
    days, random = np.arange(7.0), np.random.default_rng(0)
    frame = pd.concat(
        pd.DataFrame({"run": f"flask {index}", "day": days, "cells": logistic(start, days)})
        for index, start in enumerate(STARTS)
    )
    frame["cells"] = (frame["cells"] + random.normal(0, 0.3, len(frame))).round(2)
    page = upload(visitor, server, frame, tmp_path / "flasks.csv")
    expect(page.get_by_label("What to do with it")).to_have_value("dynamics")
    visitor.choose("Model", "Growth")
    assert visitor.traces("x under the priors")[-1]["y"] == list(frame["cells"][:7])
    job_id = submit(visitor)

    read_the_last_series(visitor, frame["cells"][-7:])
    forecast(visitor, server.client.forecast(job_id, [7, 8, 9, 12], series="flask 1", level=0.9))
    expect(page.get_by_role("heading", name=re.compile(r"^X"))).to_have_count(0)

    page.set_viewport_size({"width": 390, "height": 800})
    parameters = page.get_by_role("region", name="Parameters")
    expect(parameters).to_have_css("background-attachment", "local, local, scroll, scroll")
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def read_the_last_series(visitor, observed):
    """It is past those that the report holds."""
    visitor.choose("Series", "flask 7")
    drawn = visitor.traces("x", until=f"traces.at(-1).y[0] === {observed.iloc[0]}")
    assert drawn[-1]["y"] == list(observed)
    assert visitor.plot("x").evaluate("plot => plot.layout.shapes[0].x0") == 6
    visitor.plot("x").hover()
    expect(visitor.plot("x").locator(".hoverlayer")).to_contain_text(re.compile(r"90%: \d.* to \d"))
    visitor.page.get_by_label("Show residuals").check()
    errors = observed - logistic(STARTS[-1], np.arange(7))
    np.testing.assert_allclose(visitor.traces("Residuals of x")[0]["y"], errors, atol=0.3)


def forecast(visitor, expected):
    page = visitor.page
    page.get_by_label("Times").fill("9 to 7")
    visitor.press("Forecast")
    expect(page.get_by_role("alert")).to_contain_text("should rise")
    page.get_by_label("Times").fill("12, 7 to 9 by 1")
    visitor.choose("From series", "flask 1")
    page.reload()
    visitor.press("Forecast")
    last = page.get_by_role("region", name="Forecast").get_by_role("row").last.get_by_role("cell")
    expect(last.first).to_have_text("12")
    median, lower, upper = map(float, re.findall(r"[\d.]+", last.nth(1).inner_text()))
    assert lower < median < upper
    assert median == pytest.approx(logistic(STARTS[1], 12), abs=upper - lower)

    with page.expect_download() as started:
        visitor.press("Save as CSV", "link")
    saved = pd.read_csv(started.value.path()).query("kind == 'state'")
    assert (started.value.suggested_filename, list(saved["time"])) == (
        "flasks-forecast.csv",
        [7, 8, 9, 12],
    )
    np.testing.assert_allclose(saved["q95"], expected.states["x"].upper, rtol=0.01)

    page.get_by_text("What if…").click()
    page.get_by_label("Parameter r").fill("0")
    page.get_by_label("Initial x").fill("4")
    visitor.press("Forecast")
    expect(last.nth(1)).to_have_text("4 (4 to 4)")
