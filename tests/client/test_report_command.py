import json

from bnode.client import Report
from bnode.client.commands.results import show_report


def test_the_report_is_shown_for_reading_or_as_json(server, finished_job):
    report = json.loads(server.command("report", finished_job["id"], "--json").stdout)
    assert report == server.client.report(finished_job["id"])
    assert report.keys() == Report.__annotations__.keys()
    verdict = f"Verdict: {report['verdict']['status'].replace('_', ' ')}"
    shown = server.command("report", finished_job["id"]).stdout
    assert f"Brier {report['scores']['test']['brier']:.3f}" in shown
    assert f"median {report['diagnostics']['mixing']['rhat']['median']:.3f}" in shown
    for output in (shown, server.command("watch", finished_job["id"]).stdout):
        assert "Set sampler.chains to 4." in output.partition(verdict)[2]


def test_a_score_that_is_not_finite_is_shown_as_missing(capsys):
    report = {"scores": {"test": {"examples": 3, "accuracy": 0.5, "nll": None}}}
    empty = dict.fromkeys(Report.__annotations__) | {"warnings": [], "divergences": []}
    show_report(empty | report, details=True)
    assert "accuracy 50.00%  NLL n/a" in capsys.readouterr().out
