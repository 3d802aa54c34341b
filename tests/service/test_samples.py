import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load

from bnode.service.routes.samples import parse_range


@pytest.fixture
def path(finished_job):
    return f"/v1/jobs/{finished_job['id']}/samples.safetensors"


def test_the_file_holds_what_the_index_lists(server, path):
    index = server.http.get(path.removesuffix(".safetensors")).json()
    assert (index["chains"], index["draws"]) == (1, 10)
    assert index["steps"] == list(range(110, 201, 10))
    response = server.http.get(path)
    assert int(response.headers["Content-Length"]) == len(response.content)
    shapes = {name: list(array.shape) for name, array in load(response.content).items()}
    assert shapes == {name: [1, 10, *shape] for name, shape in index["parameters"].items()}


def test_a_selection_is_a_slice_of_the_whole(server, path):
    whole = load(server.http.get(path).content)
    query = "chain=0&start=1&stop=9&thin=3&parameters=layers.4,layers.0.bias"
    part = load(server.http.get(f"{path}?{query}").content)
    assert part.keys() == {"layers.0.bias", "layers.4.field.0.weight", "layers.4.field.0.bias"}
    for name, array in part.items():
        np.testing.assert_array_equal(array, whole[name][:, 1:9:3])


@pytest.mark.parametrize(
    ("query", "field"),
    [
        ("chain=1", "chain"),
        ("chain=x", "chain"),
        ("start=10", "start"),
        ("start=4&stop=4", "start"),
        ("thin=0", "thin"),
        ("parameters=layers.0.b", "parameters"),
        ("every=2", "every"),
    ],
)
def test_a_bad_selection_is_refused(server, path, query, field):
    response = server.http.get(f"{path}?{query}")
    assert response.status_code == 422
    assert response.json()["errors"][0]["field"] == field


def test_a_download_resumes_only_while_its_etag_holds(server, path):
    whole = server.http.get(path)
    etag, size = whole.headers["ETag"], len(whole.content)
    rest = server.http.get(path, headers={"Range": "bytes=5001-", "If-Range": etag})
    assert (rest.status_code, rest.content) == (206, whole.content[5001:])
    assert rest.headers["Content-Range"] == f"bytes 5001-{size - 1}/{size}"
    stale = server.http.get(path, headers={"Range": "bytes=5001-", "If-Range": '"other"'})
    assert (stale.status_code, stale.content) == (200, whole.content)
    beyond = server.http.get(path, headers={"Range": f"bytes={size}-"})
    assert (beyond.status_code, beyond.headers["Content-Range"]) == (416, f"bytes */{size}")
    assert server.http.get(path, headers={"If-None-Match": etag}).status_code == 304
    assert server.http.get(f"{path}?thin=2").headers["ETag"] != etag
    head = server.http.head(path)
    assert (head.headers["ETag"], head.headers["Content-Length"]) == (etag, str(size))


def test_a_missing_shard_is_named_before_any_byte_is_sent(server, finished_job, path, tmp_path):
    shard = min((server.home / "jobs" / finished_job["id"] / "draws").iterdir())
    aside = shard.rename(shard.with_suffix(".aside"))
    try:
        response = server.http.get(path)
    finally:
        aside.rename(shard)
    assert response.status_code == 500
    assert shard.name in response.json()["detail"]


@given(st.integers(0, 120), st.integers(0, 120), st.integers(1, 100))
def test_a_range_selects_what_the_slice_would(first, length, size):
    everything = range(size)
    assert parse_range(f"bytes={first}-{first + length}", size) == everything[first:][: length + 1]
    assert parse_range(f"bytes={first}-", size) == everything[first:]
    assert parse_range(f"bytes=-{length}", size) == everything[max(size - length, 0) :]


@given(st.text() | st.from_regex(r"bytes=[-0-9, ]*", fullmatch=True))
def test_no_range_header_reaches_outside_the_file(header):
    assert set(parse_range(header, 50) or ()) <= set(range(50))
