import re

import pytest

from bnode.client import ApiError, Client
from bnode.service.settings import Settings, StartupError
from tests.serving import SMALL_JOB, idle_server


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("guarded")


@pytest.fixture(scope="module")
def idle(home):
    with idle_server(home, allowed_hosts=("Lab.example.org", "proxy.example.org:8443")) as server:
        yield server


def status_for(server, token, method="GET", path="/v1/jobs"):
    headers = {"Authorization": f"Bearer {token}"}
    return server.http.request(method, path, headers=headers).status_code


def test_a_read_only_token_is_refused_exactly_what_changes_something(idle):
    token = idle.client.create_token("reader", read_only=True)["token"]
    paths = idle.http.get("/openapi.json").json()["paths"]
    routes = {(method, path) for path in paths for method in paths[path]}
    refused = {route for route in routes if status_for(idle, token, *route) == 403}
    reading = {route for route in routes if route[0] == "get" and route[1] != "/v1/tokens"}
    assert routes - refused == reading | {
        ("post", "/v1/jobs/validate"),
        ("post", "/v1/jobs/{job_id}/predict"),
        ("post", "/v1/simulate"),
        ("post", "/v1/observations"),
        ("post", "/v1/specs/read"),
        ("post", "/v1/specs/write"),
    }
    with Client(idle.url, token) as reader:
        assert reader.validate(SMALL_JOB)["total_steps"] == 200
        with pytest.raises(ApiError, match="read-only"):
            reader.submit(SMALL_JOB)


def test_a_full_token_runs_jobs_but_makes_no_tokens(idle):
    with Client(idle.url, idle.client.create_token("ada@lab")["token"]) as ada:
        ada.delete(ada.submit(SMALL_JOB)["id"])
        for call in (ada.tokens, lambda: ada.create_token("b"), lambda: ada.revoke_token("a")):
            with pytest.raises(ApiError, match="Only the owner"):
                call()


def test_a_token_is_neither_stored_nor_listed(idle, home):
    token = idle.client.create_token("kept")["token"]
    stored = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    assert b"kept" in stored
    assert token[-20:].encode() not in stored
    assert all(each.keys() == {"name", "read_only", "created_at"} for each in idle.client.tokens())
    with pytest.raises(ApiError, match="revoke it, or choose another"):
        idle.client.create_token("kept")


def test_revoking_holds_at_once_on_another_server_and_ends_open_streams(idle, home):
    token = idle.client.create_token("leaver")["token"]
    with idle_server(home) as other, Client(other.url, token) as leaver:
        job_id = leaver.submit(SMALL_JOB)["id"]
        events = leaver.events(job_id)
        assert next(events).data["state"] == "queued"
        idle.client.revoke_token("leaver")
        assert status_for(other, token) == 401
        assert list(events) == []
        assert idle.client.job(job_id)["state"] == "queued"
        idle.client.create_token("leaver")
        assert status_for(other, token) == 401


@pytest.mark.parametrize("name", ["", "a b", "a\n", "..", "a/b", "é", "\ud800", "a" * 65])
def test_a_tokens_name_is_plain(idle, name):
    with pytest.raises(ApiError, match=r"^name: "):
        idle.client.create_token(name)


def test_the_commands_make_list_and_revoke(server):
    token = server.command("token", "create", "ci", "--read-only").stdout.strip()
    assert status_for(server, token) == 200
    assert re.search(r"ci +read-only +\d{4}-", server.command("token", "list").stdout)
    assert server.command("token", "revoke", "ci").returncode == 0
    assert status_for(server, token) == 401


@pytest.mark.parametrize(
    ("host", "origin", "status"),
    [
        ("localhost:9000", None, 200),
        ("192.0.2.7:8000", None, 200),
        ("[::1]:8000", "http://[::1]:8000", 200),
        ("LAB.example.org.:8000", None, 200),
        ("lab.example.org:443", "https://lab.example.org", 200),
        ("127.0.0.1:8000", "https://proxy.example.org:8443", 200),
        ("proxy.example.org", "https://proxy.example.org:8443", 200),
        ("other.example", None, 400),
        ("other.example", "http://other.example", 400),
        ("localhost.other.example", None, 400),
        ("127.0.0.1.other.example", None, 400),
        ("", None, 400),
        ("localhost:8000", "http://other.example", 403),
        ("localhost:8000", "http://localhost:3000", 403),
        ("localhost:8000", "http://192.0.2.7:8000", 403),
        ("localhost:8000", "null", 403),
        ("lab.example.org", "https://lab.example.org:8888", 403),
    ],
)
def test_only_the_servers_own_names_and_pages_reach_it(idle, host, origin, status):
    headers = {"Host": host} | ({"Origin": origin} if origin else {})
    for path in ("/healthz", "/v1/jobs"):
        response = idle.http.get(path, headers=headers)
        assert response.status_code == status
        assert response.headers["X-Content-Type-Options"] == "nosniff"
        assert status == 200 or "BNODE_ALLOWED_HOSTS" in response.json()["detail"]


def test_allowed_hosts_are_names(monkeypatch):
    monkeypatch.setenv("BNODE_ALLOWED_HOSTS", "a.example.org, gpu_1:8443,")
    assert Settings.from_environment().allowed_hosts == ("a.example.org", "gpu_1:8443")
    for mistaken in ("https://a.example.org", "*"):
        monkeypatch.setenv("BNODE_ALLOWED_HOSTS", mistaken)
        with pytest.raises(StartupError, match="write it like"):
            Settings.from_environment()
