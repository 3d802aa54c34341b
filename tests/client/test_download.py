from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from bnode.client import ApiError, Client, ClientError, download
from tests.client.cutting_proxy import CuttingProxy
from tests.written_job import written_job

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
every_format = pytest.mark.parametrize("suffix", download.SUFFIXES)
CUT_BYTES = 400_000


@pytest.fixture
def job(server, monkeypatch):
    monkeypatch.setattr(download, "PAUSES_SECONDS", (0, 0))
    with written_job(server) as written:
        yield written


def expected(server, job, suffix=".npz", **query):
    return server.http.get(f"{job.path}/samples{suffix}", params=query).raise_for_status().content


def through_proxy(server, job, target, **faults):
    """Downloads, and returns how many bytes that took."""
    with CuttingProxy(server.url, **faults) as proxy, Client(proxy.url, server.token) as client:
        client.download(job.id, target)
    return proxy.relayed_bytes


def interrupted(server, job, target):
    with pytest.raises(ClientError, match="will go on from the bytes in"):
        through_proxy(server, job, target, cuts=[CUT_BYTES], stays_down=True)
    return target.with_name(f"{target.name}.bnode-partial")


@every_format
def test_one_call_outlasts_many_cuts_while_the_job_stores_draws(server, job, tmp_path, suffix):
    target, whole = tmp_path / f"draws{suffix}", expected(server, job, suffix)
    cost = through_proxy(server, job, target, cuts=[100_000] * 5, on_cut=lambda: job.store(1))
    assert server.client.job(job.id)["draws"] == 55
    assert target.read_bytes() == whole
    assert cost < len(whole) + 20_000
    assert list(tmp_path.iterdir()) == [target]


@every_format
def test_a_later_call_fetches_only_the_rest(server, job, tmp_path, suffix):
    target, whole = tmp_path / f"draws{suffix}", expected(server, job, suffix)
    target.write_text("precious")
    interrupted(server, job, target)
    assert target.read_text() == "precious"
    job.store(10)
    assert through_proxy(server, job, target) < len(whole) - CUT_BYTES + 20_000
    assert target.read_bytes() == whole
    assert list(tmp_path.iterdir()) == [target]
    assert server.client.download(job.id, target).read_bytes() == expected(server, job, suffix)


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-9] + b"x" * 9, lambda data: data * 3], ids=["changed", "long"]
)
def test_a_damaged_partial_file_is_caught(server, job, tmp_path, damage):
    partial = interrupted(server, job, target := tmp_path / "draws.npz")
    partial.write_bytes(damage(partial.read_bytes()))
    with pytest.warns(UserWarning, match="does not match the server's SHA-256"):
        server.client.download(job.id, target)
    assert target.read_bytes() == expected(server, job)


def test_a_new_warning_reaches_the_file(server, job, tmp_path):
    interrupted(server, job, target := tmp_path / "draws.npz")
    job.warn("A chain diverged.")
    result = server.command("download", job.id, "-o", target)
    assert result.stderr.startswith("Warning: The server's file has changed")
    assert "A chain diverged." in np.load(target)["__metadata__"].item()


def test_another_selection_does_not_go_on_from_the_first(server, job, tmp_path):
    interrupted(server, job, target := tmp_path / "draws.npz")
    server.client.download(job.id, target, thin=2, stop=np.int64(40))
    assert target.read_bytes() == expected(server, job, thin=2, stop=40)


def test_a_shard_that_has_rotted_is_named_until_it_is_restored(server, job, tmp_path):
    shard, target, whole = max(job.folder.iterdir()), tmp_path / "draws.npz", expected(server, job)
    sound = shard.read_bytes()
    shard.write_bytes(sound[:-4] + b"rot!")
    with pytest.raises(ApiError, match="draws 21 to 49, has changed"):
        server.client.download(job.id, target)
    assert not list(tmp_path.iterdir())
    shard.write_bytes(sound)
    assert server.client.download(job.id, target).read_bytes() == whole


def test_downloads_to_one_name_take_turns_however_long_it_is(server, job, tmp_path):
    target = tmp_path / f"{'é' * 125}.NPZ"
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(server.client.download, [job.id] * 3, [target] * 3))
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [expected(server, job)]


def test_a_name_that_promises_another_format_is_refused(server, job, tmp_path):
    with pytest.raises(ClientError, match=r"cannot be saved as \.pt: end the name in"):
        server.client.download(job.id, tmp_path / "draws.pt")
    assert not list(tmp_path.iterdir())
