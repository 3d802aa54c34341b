import http.client
from contextlib import closing

import pytest

from bnode.client import ApiError
from bnode.service.database import jobs
from bnode.service.database.connection import Database
from bnode.service.settings import Settings
from tests.serving import SMALL_JOB, idle_server, until

FLATTEN, HEAD = {"type": "flatten"}, {"type": "dense", "units": 10}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    with idle_server(tmp_path_factory.mktemp("small"), max_queued_jobs=2, max_streams=2) as server:
        yield server


@pytest.fixture
def queued(small):
    yield small.client.submit(SMALL_JOB)["id"]
    for job in list(small.client.jobs()):
        small.client.delete(job["id"])


def with_layers(*layers):
    return SMALL_JOB | {"model": {"layers": layers}}


def test_a_full_queue_refuses_submitting_and_resuming_but_not_a_repeat(small, queued):
    client = small.client
    client.cancel(queued)
    first, _ = (client.submit(SMALL_JOB, idempotency_key=key)["id"] for key in "ab")
    for call in (lambda: client.submit(SMALL_JOB), lambda: client.resume(queued)):
        with pytest.raises(ApiError, match="BNODE_MAX_QUEUED_JOBS") as refusal:
            call()
        assert refusal.value.status == 429
    assert client.submit(SMALL_JOB, idempotency_key="a")["id"] == first
    client.cancel(first)
    assert client.resume(queued)["state"] == "queued"


def test_streams_are_limited_and_each_gives_its_place_back(small, queued):
    path = f"/v1/jobs/{queued}"
    for route in ("metrics.csv", "samples.npz", "metrics.csv?chain=9") * 2:
        assert small.http.get(f"{path}/{route}").status_code != 429
    streams = [small.client.events(queued) for _ in range(2)]
    assert [next(stream).kind for stream in streams] == ["state"] * 2
    for route in ("events", "metrics.csv", "samples.npz"):
        response = small.http.get(f"{path}/{route}")
        assert (response.status_code, response.headers["Retry-After"]) == (429, "10")
        assert "BNODE_MAX_STREAMS" in response.json()["detail"]
    assert small.http.get(path).is_success
    streams.pop().close()
    until(lambda: small.http.get(f"{path}/metrics.csv").is_success, seconds=20)
    streams.pop().close()


def test_too_many_metrics_for_one_answer_are_refused_with_the_way_to_get_them(small, queued):
    with (
        closing(Database(Settings.from_environment(small.home))) as database,
        database.writing() as session,
    ):
        jobs.find(session, queued).step = 10**9
    with pytest.raises(ApiError, match=r"points: .* 5,000,000 numbers.*metrics\.csv"):
        small.client.metrics(queued, ["loss"])


def test_a_large_body_is_refused_before_it_is_sent_or_as_it_arrives(small):
    connection = http.client.HTTPConnection(small.url.removeprefix("http://"), timeout=20)
    headers = {"Authorization": small.http.headers["Authorization"], "Content-Length": 1 << 30}
    connection.request("POST", "/v1/jobs", headers=headers)
    assert connection.getresponse().status == 413
    connection.close()
    assert small.http.post("/v1/jobs", content=iter([b" " * (1 << 19)] * 3)).status_code == 413


def test_layers_are_counted_inside_blocks_too(small):
    block = {"type": "residual", "layers": [{"type": "tanh"}] * 498}
    assert len(small.client.validate(with_layers(FLATTEN, block, block, HEAD))["layers"]) == 1000
    with pytest.raises(ApiError, match=r"model\.layers: There are 1,001 layers"):
        small.client.validate(with_layers(FLATTEN, FLATTEN, block, block, HEAD))


def test_the_layer_with_most_of_too_many_parameters_is_named(small):
    wide = {"type": "dense", "units": 40_000}
    with pytest.raises(ApiError, match=r"layers\[2\]: This layer has 1,600,040,000 of"):
        small.client.validate(with_layers(FLATTEN, wide, wide, HEAD))


def test_a_spec_full_of_mistakes_gets_a_short_answer(small):
    with pytest.raises(ApiError) as refusal:
        small.client.validate(with_layers(*[{"type": "dens"}] * 1000))
    assert len(refusal.value.errors) == 50
