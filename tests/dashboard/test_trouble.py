"""What a job's page says when its chain, its worker or the server fails."""

import pytest
from playwright.sync_api import expect

from bnode.service.database import jobs
from tests.recorded_job import RecordedJob
from tests.serving import LINEAR_JOB, SMALL_JOB

STINGY_ODE = {"type": "ode", "field": [{"type": "dense", "units": 16}], "solver": {"max_steps": 2}}
LAYERS = SMALL_JOB["model"]["layers"]


@pytest.mark.parametrize(
    ("spec", "failure", "word"),
    [
        (LINEAR_JOB | {"sampler": {"type": "sgld", "step_size": 1e30}}, "diverged", "Diverged"),
        (
            SMALL_JOB | {"model": {"layers": [*LAYERS[:4], STINGY_ODE, LAYERS[-1]]}},
            "solve",
            "Gave up",
        ),
    ],
)
def test_a_failed_chain_is_named_and_can_only_be_cloned(visitor, server, spec, failure, word):
    job = server.client.wait(server.client.submit(spec)["id"])
    assert job["failure"] == failure, job["error"]
    page = visitor.enter(server, f"jobs/{job['id']}")
    expect(page.locator(".answer .headline").nth(1)).to_have_text(word)
    expect(page.locator(".job-heading :is(button, .button)")).to_have_text(["Clone", "Delete"])


def test_a_lost_worker_is_told_of_and_deleting_counts_every_chain(visitor, idle):
    job = RecordedJob(idle, sampler=SMALL_JOB["sampler"] | {"chains": 3})
    job.take_steps(100)
    with job.row() as (session, row):
        row.draws = 5
        jobs.lose_worker(session, row, "was killed", max_retries=3)
    page = visitor.enter(idle, f"jobs/{job.id}/spec")
    expect(page.get_by_text("The job lost its worker, and goes on from its start")).to_be_visible()
    visitor.press("Delete")
    expect(page.get_by_role("dialog")).to_contain_text("Its 15 draws")


def test_a_server_that_hangs_is_reported(visitor, idle):
    page, held = visitor.enter(idle), []
    page.get_by_label("Search jobs").wait_for()
    page.route("**/v1/**", lambda route: held.append(route))
    expect(page.get_by_text("The server does not answer")).to_be_visible()
    page.route("**/v1/**", lambda route: route.continue_())
    for route in held:
        route.continue_()
    expect(page.get_by_text("The server does not answer")).to_be_hidden()
