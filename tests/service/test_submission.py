import httpx
import pytest

from tests.serving import SMALL_JOB, idle_server


def refused(server, status=422, **request):
    """The problem document, once it is clear that nothing was queued."""
    before = len(list(server.client.jobs()))
    response = server.http.post("/v1/jobs", **request)
    assert response.status_code == response.json()["status"] == status
    assert response.headers["Content-Type"] == "application/problem+json"
    assert len(list(server.client.jobs())) == before
    return response.json()


def test_every_route_but_liveness_and_the_docs_needs_the_token(server):
    with httpx.Client(base_url=server.url, trust_env=False) as stranger:
        assert stranger.get("/healthz").json() == {"status": "ok"}
        paths = stranger.get("/openapi.json").json()["paths"]
        guarded = [(method, path) for path in paths.keys() - {"/healthz"} for method in paths[path]]
        assert len(guarded) >= 13
        for method, path in guarded:
            for headers in (
                {},
                {"Authorization": "Bearer wrong"},
                {"Authorization": b"Bearer \xff"},
            ):
                response = stranger.request(method, path, headers=headers)
                assert response.status_code == 401, path
                assert "BNODE_TOKEN" in response.json()["detail"]


def test_a_layer_that_does_not_fit_is_named(server):
    layers = [{"type": "flatten"}, {"type": "ode", "field": [{"type": "dense", "units": 5}]}]
    (error,) = refused(server, json=SMALL_JOB | {"model": {"layers": layers}})["errors"]
    assert error["field"] == "model.layers[1].field[0]"
    assert "784 units" in error["message"]


@pytest.mark.parametrize(
    ("change", "field", "fix"),
    [
        ({"sampler": {"stepsize": 1}}, "sampler.stepsize", "step_size"),
        ({"data": {"dataset": "imagenet"}}, "data.dataset", "mnist"),
        ({"run": {"device": "cuda"}}, "run.device", "choose from cpu"),
        ({"preset": "nuts"}, "preset", "mnist-sgld"),
    ],
)
def test_a_bad_field_is_named_with_its_fix(server, change, field, fix):
    (error,) = refused(server, json={"preset": "digits-sgld"} | change)["errors"]
    assert error["field"] == field
    assert fix in error["message"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not valid JSON"),
        (b"preset: digits-sgld", "bnode submit"),
        (b"\xff\xfe\xfd", "not valid JSON"),
        (b"[" * 100_000, "not valid JSON"),
        (b"[]", "mapping"),
        (b'{"name": "a", "name": "b"}', "twice"),
        (b'{"preset": "digits-sgld", "prior": {"scale": NaN}}', "prior.scale"),
        (b'{"preset": "digits-sgld", "name": "\\ud800"}', "name"),
        (b'{"preset": "digits-sgld", "\\ud800": 1}', "Unknown key"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_malformed_body_is_explained(server, body, cause):
    assert cause in refused(server, content=body)["detail"]


def test_a_huge_body_is_refused(server):
    assert "at most" in refused(server, 413, content=b" " * (2 << 20))["detail"]


def test_a_repeated_idempotency_key_gives_the_same_job(server):
    key = {"Idempotency-Key": "once'; --"}
    first = server.http.post("/v1/jobs", json=SMALL_JOB, headers=key)
    reordered = dict(reversed(SMALL_JOB.items()))
    second = server.http.post("/v1/jobs", json=reordered, headers=key)
    job_id = first.json()["id"]
    assert (first.status_code, second.status_code, second.json()["id"]) == (201, 201, job_id)
    assert server.http.get(first.headers["Location"]).json()["id"] == job_id
    problem = refused(server, json=SMALL_JOB | {"name": "other"}, headers=key)
    assert problem["errors"][0]["field"] == "Idempotency-Key"
    server.client.cancel(job_id)
    server.client.wait(job_id)


def test_a_job_is_the_same_when_submitted_listed_and_shown(tmp_path):
    with idle_server(tmp_path) as idle:
        job = idle.client.submit(SMALL_JOB | {"name": '"}, 猫 \\'})
        assert job == idle.client.job(job["id"]) == next(idle.client.jobs())


def test_unknown_jobs_routes_and_parameters_are_explained(server):
    for path, status, words in [
        ("/v1/jobs/nope", 404, "no job 'nope'"),
        ("/v1/jobs/nope/events", 404, "no job 'nope'"),
        ("/v1/job", 404, "no route GET /v1/job"),
        ("/v1/jobs?limt=3", 422, "limt: Unknown parameter"),
        ("/v1/jobs?limit=0", 422, "limit: This should be"),
        ("/v1/jobs?state=done", 422, "succeeded"),
    ]:
        response = server.http.get(path)
        assert response.status_code == status
        assert words in response.json()["detail"]


def test_presets_and_devices_are_listed(server):
    presets = server.http.get("/v1/presets").json()["items"]
    assert {"digits-sgld", "mnist-sgld"} <= {preset["name"] for preset in presets}
    (cpu,) = server.http.get("/v1/devices").json()["items"]
    assert cpu["id"] == "cpu"
    assert 0 < cpu["memory_used_bytes"] < cpu["memory_total_bytes"]
