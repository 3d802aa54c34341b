"""What the pages make of very few rows, and of values far from zero."""

import numpy as np
from playwright.sync_api import expect

from tests.recorded_job import RecordedJob


def test_the_pages_own_spec_suits_a_table_of_twenty_rows(visitor, idle, tmp_path):
    rows = "".join(f"{row * 7 % 20 / 3},{row / 7}\n" for row in range(20))
    (path := tmp_path / "few.csv").write_text(f"dose,target\n{rows}")
    idle.client.upload(path)
    page = visitor.enter(idle, "new?dataset=few")
    expect(page.get_by_text("18 train, 2 validation")).to_be_visible()
    expect(page.get_by_role("button", name="Submit job")).to_be_enabled()


def test_an_axis_shows_every_digit_of_values_far_from_zero(visitor, idle):
    job = RecordedJob(idle)
    job.take_steps(100, loss=np.linspace(100_000.1, 100_000.2, 100))
    visitor.enter(idle, f"jobs/{job.id}")
    visitor.traces("Loss")
    plot = visitor.plot("Loss")
    labels = plot.locator(".ytick text")
    expect(labels.first).to_be_visible()
    assert min(label.bounding_box()["x"] for label in labels.all()) >= plot.bounding_box()["x"]
