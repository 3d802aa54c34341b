"""The dashboard's own readers and writers of numbers and times, run in the browser."""

import pytest


@pytest.fixture
def call(visitor, idle):
    page = visitor.enter(idle)
    folder = page.locator("script[type=module]").evaluate("script => new URL('.', script.src).href")
    return lambda module, body: page.evaluate(f"import('{folder}{module}').then((it) => {body})")


def test_digits_follow_the_uncertainty(call):
    shares = call("core/format.js", "[0, 1e-9, 0.004, 0.5, 0.996, 0.9996, 1].map(it.percent(0))")
    assert shares == ["0%", "< 0.01%", "0.4%", "50%", "99.6%", "99.96%", "100%"]
    limits = call("core/format.js", "[293.11, 293.17].map((value) => it.estimate(value, 0.02))")
    assert limits == ["293.11", "293.17"]


def test_times_are_read_as_numbers_or_as_dates_in_utc(call):
    for text, times in {
        "5, 0 to 0.3 by 0.1; 5": [0, 0.1, 0.2, 0.3, 5],
        "2024-03-30 to 2024-04-01 by 1": ["2024-03-30", "2024-03-31", "2024-04-01"],
        "2024-03-30T18:00 to 2024-03-31 by 0.25": ["2024-03-30T18:00:00", "2024-03-31"],
    }.items():
        assert call("pages/dynamics/times.js", f"it.readTimes('{text}', 'days')") == times
    usual = call("pages/dynamics/times.js", "it.usualRange({start: 1900, span: 20}, null)")
    assert usual == "1900 to 1930 by 1"
