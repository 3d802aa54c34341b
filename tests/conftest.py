import os
import secrets
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.buckets import BUCKET, S3Server
from tests.serving import SMALL_JOB, LiveServer

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_configure(config):
    cache = config.rootpath / ".pytest_cache"
    # Or each server's home would compile the kernels anew.
    os.environ.setdefault("NUMBA_CACHE_DIR", str(cache / "numba"))
    # ArviZ renames a file in there when it is imported, which fails if two workers do so at once.
    os.environ["XDG_CACHE_HOME"] = str(cache / os.environ.get("PYTEST_XDIST_WORKER", "main"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", autouse=True)
def _private_settings(tmp_path_factory):
    """No test may see the developer's own home, token or server."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("BNODE_TOKEN", "BNODE_URL", "BNODE_DATA_DIR"):
            patch.delenv(name, raising=False)
        for name in (
            "BNODE_DATABASE_URL",
            "BNODE_STORE_URL",
            "BNODE_QUOTA_BYTES",
            "BNODE_RAY_ADDRESS",
        ):
            patch.delenv(name, raising=False)
        patch.setenv("BNODE_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(scope="session")
def test_data():
    if not (folder := os.environ.get("BNODE_TEST_DATA")):
        pytest.skip("set BNODE_TEST_DATA to a folder of real data, as docs/development.md says")
    return Path(folder)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared by the tests."""
    with LiveServer(tmp_path_factory.mktemp("served"), CUDA_VISIBLE_DEVICES="") as live:
        yield live


@pytest.fixture(autouse=True)
def _no_job_left(request):
    """Or one failure would keep every later test's job in the queue."""
    shared = request.getfixturevalue("server") if "server" in request.fixturenames else None
    yield
    if isinstance(shared, LiveServer):
        for state in ("queued", "running"):
            for job in list(shared.client.jobs(state=state)):
                shared.http.post(f"/v1/jobs/{job['id']}/cancel")


@pytest.fixture(scope="session")
def finished_job(server):
    job = server.run(SMALL_JOB)
    assert job["state"] == "succeeded", job["error"]
    return job


@pytest.fixture(scope="session")
def _s3_server(tmp_path_factory):
    server = S3Server(tmp_path_factory.mktemp("weed"))
    yield server
    server.stop()


@pytest.fixture
def s3(_s3_server, monkeypatch):
    """Running, though an earlier test may have stopped it."""
    _s3_server.configure(monkeypatch)
    _s3_server.start()
    return _s3_server


@pytest.fixture
def bucket_url(s3):
    return f"s3://{BUCKET}/{secrets.token_hex(4)}"


@pytest.fixture(params=["folder", "bucket"])
def store_url(request, tmp_path):
    if request.param == "bucket":
        return request.getfixturevalue("bucket_url")
    return (tmp_path / "é store").as_uri()
