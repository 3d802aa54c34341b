"""The cookie, the link and the page's headers, with no browser."""

import os
import pty
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from bnode.client import Client
from bnode.service.dashboard import files, passes
from bnode.service.dashboard.passes import PAGE_KEY_HEADER
from tests.serving import COMMAND, SMALL_JOB, idle_server

SESSION = "/dashboard/session"


@pytest.fixture(scope="module")
def idle(tmp_path_factory):
    with idle_server(tmp_path_factory.mktemp("home")) as server:
        server.token = server.http.headers["Authorization"].split()[1]
        yield server


@pytest.fixture
def guest(idle):
    with httpx.Client(base_url=idle.url, trust_env=False) as client:
        yield client


def sign_in(guest, token, **headers):
    return guest.post(SESSION, headers={"Authorization": f"Bearer {token}"} | headers)


def key_of(link):
    return link.partition("/#/?key=")[2]


def status_with(server, cookies, path="/v1/jobs", headers=None):
    with httpx.Client(cookies=cookies, headers=headers, trust_env=False) as holder:
        return holder.get(server.url + path).status_code


def test_the_owners_cookie_runs_jobs_but_makes_neither_tokens_nor_cookies(idle, guest):
    assert sign_in(guest, key_of(idle.client.sign_in_link())).status_code == 204
    assert guest.post("/v1/jobs", json=SMALL_JOB).status_code == 201
    assert guest.get("/v1/tokens").status_code == 403
    assert guest.post(SESSION).status_code == 401
    assert guest.post("/dashboard/links").status_code == 401


def test_a_cookie_may_do_no_more_than_its_token(idle, guest):
    sign_in(guest, idle.client.create_token("reader", read_only=True)["token"])
    assert guest.get(SESSION).json() == {"signed_in": True, "read_only": True}
    assert guest.post("/v1/jobs", json=SMALL_JOB).status_code == 403
    idle.client.revoke_token("reader")
    assert guest.get("/v1/jobs").status_code == 401


def test_a_link_has_its_tokens_rights_and_ends_with_it(idle, guest):
    with Client(idle.url, idle.client.create_token("wall", read_only=True)["token"]) as wall:
        first, second = key_of(wall.sign_in_link()), key_of(wall.sign_in_link())
    sign_in(guest, first)
    assert guest.get(SESSION).json() == {"signed_in": True, "read_only": True}
    idle.client.revoke_token("wall")
    assert sign_in(guest, second).status_code == 401


def test_a_link_works_once_however_many_follow_it_together(idle, guest):
    key = key_of(idle.client.sign_in_link())
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda _: sign_in(guest, key), range(6)))
    assert sorted(answer.status_code for answer in answers) == [204] + [401] * 5
    assert "`bnode dashboard`" in sign_in(guest, key).json()["detail"]


@pytest.mark.parametrize("on_a_terminal", [False, True])
def test_the_server_prints_its_link_on_a_terminal_and_into_no_log(tmp_path, on_a_terminal):
    reading, writing = pty.openpty() if on_a_terminal else os.pipe()
    command = [*COMMAND, "serve", "--port", "0", "--home", tmp_path]
    with subprocess.Popen(command, stdout=writing) as server, os.fdopen(reading) as output:
        os.close(writing)
        try:
            url, invitation = output.readline().split()[2], output.readline().strip()
            with httpx.Client(base_url=url, timeout=60, trust_env=False) as guest:
                status = sign_in(guest, key_of(invitation) or "none").status_code
        finally:
            server.terminate()
    assert status == (204 if on_a_terminal else 401)
    assert on_a_terminal or "`bnode dashboard`" in invitation


def test_signing_out_or_in_again_ends_every_copy_of_the_cookie(idle, guest):
    first, second = (dict(sign_in(guest, idle.token).cookies) for _ in range(2))
    with httpx.Client(base_url=idle.url, trust_env=False) as elsewhere:
        unrelated = dict(sign_in(elsewhere, idle.token).cookies)
    assert (status_with(idle, first), status_with(idle, second)) == (401, 200)
    guest.delete(SESSION).raise_for_status()
    assert (status_with(idle, second), status_with(idle, unrelated)) == (401, 200)


def test_a_cookie_counts_only_with_the_page_key_that_it_was_issued_for(idle, guest):
    cookies = dict(sign_in(guest, idle.token, **{PAGE_KEY_HEADER: "0a"}).cookies)
    assert status_with(idle, cookies, headers={PAGE_KEY_HEADER: "0a"}) == 200
    assert status_with(idle, cookies, "/v1/jobs?page_key=0a") == 200
    assert status_with(idle, {}, "/v1/jobs?page_key=0a") == 401
    (keyless_name,), (value,) = sign_in(guest, idle.token).cookies, cookies.values()
    assert status_with(idle, cookies | {keyless_name: value}) == 401


def test_a_pass_holds_only_for_its_purpose_and_its_time(idle, guest, monkeypatch):
    key = key_of(idle.client.sign_in_link())
    ((name, cookie),) = sign_in(guest, idle.token).cookies.items()
    for text in (key, idle.token, cookie[:-1], ""):
        assert status_with(idle, {name: text}) == 401
    assert sign_in(guest, cookie).status_code == 401
    assert status_with(idle, {}, headers={"Authorization": f"Bearer {key}"}) == 401

    present = passes.now
    monkeypatch.setattr(passes, "now", lambda session: present(session) + 3600)
    assert (sign_in(guest, key).status_code, status_with(idle, {name: cookie})) == (401, 200)
    monkeypatch.setattr(passes, "now", lambda session: present(session) + 30 * 24 * 3600)
    assert status_with(idle, {name: cookie}) == 401


def test_passes_are_not_stored_and_end_when_the_owners_token_changes(idle, guest, monkeypatch):
    key, cookies = key_of(idle.client.sign_in_link()), dict(sign_in(guest, idle.token).cookies)
    stored = b"".join(path.read_bytes() for path in idle.home.glob("bnode.sqlite*"))
    assert not any(secret.encode() in stored for secret in (key, *cookies.values()))
    monkeypatch.setenv("BNODE_TOKEN", "another")
    with idle_server(idle.home) as changed:
        assert status_with(changed, cookies) == 401
        assert sign_in(changed.http, key).status_code == 401


def test_a_page_on_another_port_cannot_use_the_cookie(idle, guest):
    sign_in(guest, idle.token)
    assert guest.get("/v1/jobs", headers={"Sec-Fetch-Site": "same-origin"}).status_code == 200
    assert guest.get("/v1/jobs", headers={"Sec-Fetch-Site": "same-site"}).status_code == 401


def test_the_cookie_is_secure_where_the_page_came_over_tls(idle, guest):
    assert "Secure" not in sign_in(guest, idle.token).headers["Set-Cookie"]
    behind_a_proxy = sign_in(guest, idle.token, Origin=idle.url.replace("http", "https"))
    assert "Secure" in behind_a_proxy.headers["Set-Cookie"]


def test_the_page_needs_no_token_and_allows_nothing_inline(guest):
    policy = guest.get("/").raise_for_status().headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'; script-src 'self';")
    assert "unsafe" not in policy
    for outside in ("%2e%2e/files.py", "%2fetc/hostname", "a%00", "pages"):
        assert guest.get(f"/dashboard/any/{outside}").status_code == 404


def test_a_changed_module_gets_a_new_address(guest, tmp_path, monkeypatch):
    before = guest.get("/").text
    monkeypatch.setattr(files, "STATIC", shutil.copytree(files.STATIC, tmp_path / "static"))
    assert guest.get("/").text == before
    (files.STATIC / "core" / "dom.js").write_text("")
    assert guest.get("/").text != before
