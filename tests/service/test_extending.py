"""What becomes of a job's report and warnings when it is extended. No worker runs here."""

import pytest

from bnode.posterior.report.schema import Finding, Status, Verdict
from bnode.service.database import jobs
from bnode.service.database.tables import State
from bnode.spec.run_length import OVERRUN_WARNING
from bnode.tasks.dynamics.task import DynamicsTask
from tests.recorded_job import RecordedJob
from tests.serving import idle_server

SLOW = Finding(code="rhat", status=Status.NOT_CONVERGED, message="Slow.", advice="Run longer.")
STUCK = SLOW.model_copy(update={"code": "stuck_draws", "message": "Stuck."})
BOUND = SLOW.model_copy(update={"code": "prior_bound", "status": Status.CONVERGED_WITH_CAVEATS})


@pytest.fixture
def idle(tmp_path):
    with idle_server(tmp_path) as server:
        yield server


def succeed(recorded, *findings):
    """As a worker does."""
    status = findings[0].status if findings else Status.CONVERGED
    verdict = Verdict(status=status, summary="", findings=list(findings))
    with recorded.row() as (session, job):
        for warning in DynamicsTask().warnings(verdict, job.total_steps):
            jobs.warn(session, job, warning)
        evaluation = {"final": True, "draws": job.total_steps, "verdict": verdict.model_dump()}
        jobs.store_final_report(session, job, evaluation)
        jobs.finish(session, job, State.SUCCEEDED)


def test_a_report_withdraws_the_warning_that_there_would_be_a_wait_for_it(idle):
    recorded = RecordedJob(idle, steps=200)
    with recorded.row() as (session, job):
        jobs.warn(session, job, OVERRUN_WARNING)
    assert OVERRUN_WARNING in idle.client.job(recorded.id)["warnings"]
    succeed(recorded)
    assert OVERRUN_WARNING not in idle.client.job(recorded.id)["warnings"]


def test_the_final_report_stands_until_there_is_a_new_one(idle):
    def shown():
        report = idle.client.report(recorded.id)
        return report["final"], report["scored_draws"]

    succeed(recorded := RecordedJob(idle, steps=200))
    idle.client.resume(recorded.id, steps=400)
    assert shown() == (True, 200)
    with recorded.row() as (_, job):
        jobs.store_provisional_report(job, {"final": False, "draws": 1})
    idle.client.cancel(recorded.id)
    assert shown() == (True, 200)
    idle.client.resume(recorded.id)
    succeed(recorded)
    assert shown() == (True, 400)


def test_a_new_final_report_withdraws_the_warnings_that_it_does_not_repeat(idle):
    def warnings():
        events = (event for event in idle.client.events(recorded.id) if event.kind == "warning")
        listed = idle.client.job(recorded.id)["warnings"]
        assert [event.data["message"] for event in events] == listed
        return [warning[:15] for warning in listed[listed.index("It moved.") :]]

    (recorded := RecordedJob(idle, steps=200, base={"preset": "spiral"})).warn("It moved.")
    succeed(recorded, STUCK, BOUND)
    assert warnings() == ["It moved.", "Stuck. Run long", "Slow. Run longe", "After 200 steps"]
    idle.client.resume(recorded.id, steps=300)
    succeed(recorded, SLOW, BOUND)
    assert warnings() == ["It moved.", "Slow. Run longe", "After 300 steps"]
    idle.client.resume(recorded.id, steps=400)
    succeed(recorded)
    assert warnings() == ["It moved."]
