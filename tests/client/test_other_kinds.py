"""The command shows a kind of job that it knows nothing of, from what every job has."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from typer.testing import CliRunner

from bnode.client import Report
from bnode.client.cli import app

SPEC = {"task": "coin", "flips": 40}
JOB = {"id": "j", "name": "fair", "state": "succeeded", "spec": SPEC, "warnings": []}
JOB |= {"step": 10, "total_steps": 10, "draws": 5, "device": "cpu"}
JOB |= {"engine": None, "waiting_for": None, "error": None}
FINDING = {"code": "bias", "status": "odd_coin", "message": "It leans.", "advice": "Flip more."}
REPORT = dict.fromkeys(Report.__annotations__) | {"id": "j", "name": "fair", "state": "succeeded"}
REPORT |= {"final": True, "divergences": [], "warnings": [], "longest_run": 7, "runs": [1]}
REPORT |= {"verdict": {"status": "odd_coin", "summary": "Not fair.", "findings": [FINDING]}}
SCORED = {"scores": {"all": {"share_of_heads": 0.625}}}
PROGRESS = {"step": 10, "total_steps": 10, "draws": 5, "metrics": {"heads": 0.6, "lost": None}}
VALIDATION = JOB | {"parameter_count": 1, "devices": ["cpu"], "disk_bytes": 40}


@pytest.fixture
def answers():
    return {
        "/v1/jobs": {"items": [JOB], "next_cursor": None},
        "/v1/jobs/validate": VALIDATION,
        "/v1/jobs/j": JOB,
        "/v1/jobs/j/events": f"id: 1\nevent: progress\ndata: {json.dumps(PROGRESS)}\n\n",
        "/v1/jobs/j/metrics": {"step": [5, 10], "values": {"heads": [0.3, 0.6]}},
        "/v1/jobs/j/report": REPORT | SCORED,
    }


@pytest.fixture
def bnode(answers):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            answer = answers[self.path.partition("?")[0]]
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write((answer if isinstance(answer, str) else json.dumps(answer)).encode())

        def do_POST(self):
            self.do_GET()

    def command(*arguments, **environment):
        environment |= {"BNODE_URL": f"http://127.0.0.1:{server.server_port}", "BNODE_TOKEN": "any"}
        result = CliRunner().invoke(app, arguments, env=environment, catch_exceptions=False)
        assert result.exit_code == 0
        return result.output

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield command
        server.shutdown()


def test_it_is_checked_and_listed(bnode, tmp_path):
    (path := tmp_path / "coin.json").write_text(json.dumps(SPEC))
    assert "10 on cpu" in bnode("check", str(path))
    assert "fair" in bnode("jobs")


def test_its_own_metrics_are_shown_as_it_runs(bnode):
    assert "step 10/10  heads 0.6\n" in bnode("watch", "j")
    assert "▄▇" in bnode("watch", "j", FORCE_COLOR="1", TERM="xterm")


def test_its_report_is_shown_with_or_without_scores(bnode, answers):
    shown = bnode("report", "j")
    for words in ("share of heads 0.625", "longest run 7", "Verdict: odd coin", "It leans"):
        assert words in shown
    answers["/v1/jobs/j/report"] = REPORT
    assert "Flip more." in bnode("report", "j")
    assert "kept 5 draws." in bnode("watch", "j")
