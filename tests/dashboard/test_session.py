"""The cookie, the link and the page's headers, with no browser."""

import shutil
import time

import httpx
import pytest

from bnode.service.dashboard import files
from bnode.service.dashboard.passes import COOKIE, LINK, OWNER, cookie_name
from tests.serving import SMALL_JOB, idle_server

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


def test_the_owners_cookie_runs_jobs_but_makes_neither_tokens_nor_cookies(idle, guest):
    assert sign_in(guest, LINK.issue(idle.token, OWNER)).status_code == 204
    assert guest.post("/v1/jobs", json=SMALL_JOB).status_code == 201
    assert guest.get("/v1/tokens").status_code == 403
    assert guest.post(SESSION).status_code == 401


def test_a_cookie_may_do_no_more_than_its_token(idle, guest):
    sign_in(guest, idle.client.create_token("reader", read_only=True)["token"])
    assert guest.get(SESSION).json() == {"signed_in": True, "read_only": True}
    assert guest.post("/v1/jobs", json=SMALL_JOB).status_code == 403
    idle.client.revoke_token("reader")
    assert guest.get("/v1/jobs").status_code == 401


def test_a_pass_holds_only_for_its_purpose_its_key_and_its_time(idle, guest, monkeypatch):
    link, cookie = LINK.issue(idle.token, OWNER), COOKIE.issue(idle.token, OWNER)
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda then=time.time() - COOKIE.seconds: then)  # noqa: B008
        old_link, old_cookie = LINK.issue(idle.token, OWNER), COOKIE.issue(idle.token, OWNER)

    def status_with(text):
        return guest.get(
            "/v1/jobs", headers={"Cookie": f"{cookie_name(idle.token)}={text}"}
        ).status_code

    assert status_with(cookie) == 200
    longer = cookie.replace(".", ".9", 1)
    for text in (link, old_cookie, longer, COOKIE.issue("another", OWNER), idle.token, "", ".."):
        assert status_with(text) == 401
    for text in (old_link, cookie):
        assert sign_in(guest, text).status_code == 401
    assert guest.get("/v1/jobs", headers={"Authorization": f"Bearer {link}"}).status_code == 401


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
