"""Which job is best, and when that cannot be said."""

from playwright.sync_api import expect

from tests.recorded_job import RecordedJob
from tests.serving import SMALL_JOB


def scored(server, nll, fingerprint, **changes):
    job = RecordedJob(server, **changes)
    job.take_steps(10)
    job.finish("succeeded")
    with job.row() as (_, row):
        scores = {"validation": {"nll": nll, "fingerprint": fingerprint}}
        row.evaluation = {"scores": scores, "final": True}
    return job


def test_only_scores_of_the_same_observations_have_a_winner(visitor, idle):
    two = {"sampler": SMALL_JOB["sampler"] | {"chains": 2}}
    first, second, other = (
        scored(idle, *it, **two).id for it in [(2.0, "a"), (1.0, "a"), (0.5, "b")]
    )
    page = visitor.enter(idle, f"compare?jobs={first},{second}")
    scores = page.get_by_role("region", name="Scores")
    expect(scores.locator("strong")).to_have_text(["1.000"])
    assert scores.bounding_box()["y"] < visitor.plot("Loss").bounding_box()["y"]
    assert len(visitor.traces("Loss")) == 4

    page.goto(f"{idle.url}/#/compare?jobs={first},{other}")
    expect(page.get_by_text("they have no winner")).to_be_visible()
    expect(scores.locator("strong")).to_have_count(0)


def test_fits_that_hold_nothing_out_are_compared_by_leaving_one_out(visitor, idle):
    fit = {"preset": "spiral", "sampler": {"chains": 2}}
    jobs = [RecordedJob(idle, steps=200, base=fit) for _ in range(2)]
    for job, elpd in zip(jobs, (-52.3, -41.7), strict=True):
        job.take_steps(10)
        job.finish("succeeded")
        loo = {"elpd": elpd, "se": 2.0, "p_loo": 1.0, "observations": 1, "draws": 100}
        loo |= {"pareto_k_limit": 0.5, "unreliable": 0, "fingerprint": "a"}
        loo |= {"pointwise": [elpd], "pareto_k": [0.1]}
        with job.row() as (_, row):
            row.evaluation = {"scores": {}, "loo": loo, "final": True}
    page = visitor.enter(idle, f"compare?jobs={jobs[0].id},{jobs[1].id}")
    scores = page.get_by_role("region", name="Scores")
    expect(scores).to_contain_text("LOO log density")
    expect(scores.locator("strong")).to_contain_text(["41.7"])


def test_a_sweep_is_one_table_and_one_chart(visitor, idle):
    for scale, nll in ((0.3, 2.0), (1, 1.5), (3, 1.75)):
        job = scored(idle, nll, "a", sweep={"name": "widths", "values": {"prior.scale": scale}})
    page = visitor.enter(idle, f"jobs/{job.id}")
    visitor.press("widths", "link")
    best = page.get_by_role("row").filter(has=page.locator("strong"))
    expect(best.get_by_role("cell").nth(1)).to_have_text("1")
    (points,) = visitor.traces("NLL, validation")
    assert (points["x"], points["y"]) == (["0.3", "1", "3"], [2, 1.5, 1.75])
    expect(page.locator(".chart")).to_have_count(1)
