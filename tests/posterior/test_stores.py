"""What is asked of a store, of a folder and a bucket alike."""

import socket
import traceback

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bnode.posterior import stores
from bnode.posterior.stores import StoreError, open_store
from tests.buckets import KEY_ID
from tests.serving import until

CONTENT = bytes(range(200))


@pytest.fixture
def store(store_url):
    return open_store(store_url)


def sizes(store):
    return {entry.name: entry.size_bytes for entry in store.entries()}


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 200), st.integers(0, 220), st.integers(1, 220))
def test_a_read_gives_what_a_slice_would(store, size, start, length):
    store.write("a/b", bytearray(CONTENT[:size]))
    assert store.read("a/b", start, start + length) == CONTENT[:size][start : start + length]


def test_what_is_missing_is_empty(store):
    store.delete(["absent"])
    store.delete([])
    store.clear()
    assert (store.read("absent", 0, 9), sizes(store)) == (b"", {})


def test_a_folder_is_a_store_and_is_not_its_neighbours_prefix(store):
    for name in ("job/draws/1", "job/checkpoint", "job2/draws/1"):
        store.write(name, name.encode())
    job = open_store(store.within("job").url)
    assert sizes(job) == {"draws/1": 11, "checkpoint": 14}
    job.delete(["checkpoint"])
    assert sizes(job) == {"draws/1": 11}
    job.clear()
    assert sizes(store) == {"job2/draws/1": 12}


def test_a_file_that_is_written_again_has_another_version(store):
    store.write("a", b"one")
    (before,) = store.entries()
    assert list(store.entries()) == [before]
    until(lambda: store.write("a", b"two") or list(store.entries()) != [before], seconds=5)


def test_a_large_object_goes_in_parts(bucket_url, monkeypatch):
    monkeypatch.setattr("bnode.posterior.stores.s3.WHOLE_BYTES", 1)
    monkeypatch.setattr("bnode.posterior.stores.s3.PART_BYTES", 5 << 20)
    (store := open_store(bucket_url)).write("a", content := bytearray(CONTENT * 30_000))
    assert store.read("a", 0, len(content)) == content


@pytest.mark.parametrize(
    "url",
    ["bucket", "gs://bucket", "s3://", "s3://id:hunter2@bucket", "s3://bucket/../a", "file://a"],
)
def test_a_wrong_url_is_refused_and_not_repeated(url):
    with pytest.raises(StoreError, match="must be file:///FOLDER, or s3://") as raised:
        open_store(url)
    assert "hunter2" not in str(raised.value)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(stores, "find_spec", lambda _: None)
    with pytest.raises(StoreError, match=r"pip install '\.\[s3\]'"):
        open_store("s3://bucket")


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("AWS_SECRET_ACCESS_KEY", "hunter2", "refuses these credentials"),
        ("AWS_ACCESS_KEY_ID", "hunter2", "refuses these credentials"),
        ("AWS_ACCESS_KEY_ID", "hunter2\n", "AWS_ACCESS_KEY_ID must be printable"),
        ("AWS_ENDPOINT_URL", "http://id:hunter2@127.0.0.1:{port}", "must be like https://"),
    ],
)
def test_a_wrong_variable_is_explained_without_a_secret(
    s3, bucket_url, monkeypatch, name, value, words
):
    monkeypatch.setenv(name, value.format(port=s3.address[1]))
    with pytest.raises(StoreError, match=words) as raised:
        open_store(bucket_url).read("a", 0, 1)
    logged = "".join(traceback.format_exception(raised.value))
    assert "hunter2" not in logged
    assert KEY_ID not in logged


def test_without_credentials_no_client_is_made_that_would_look_for_some(bucket_url, monkeypatch):
    monkeypatch.setattr("obstore.store.S3Store", lambda *_, **__: pytest.fail("A client was made."))
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(StoreError, match="no credentials"):
        open_store(bucket_url).read("a", 0, 1)


def test_a_server_that_never_answers_is_given_up_on(bucket_url, monkeypatch):
    monkeypatch.setattr("bnode.posterior.stores.s3.READ_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(StoreError, match="cannot be reached"):
            open_store(bucket_url).read("a", 0, 1)
