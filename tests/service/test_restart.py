"""Starting, stopping and starting again."""

import http.client
import sqlite3
import stat
import time
from contextlib import closing

import httpx
import pytest

from bnode.service.server import Server, open_service
from bnode.service.settings import Settings, StartupError
from tests.serving import LINEAR_JOB, SMALL_JOB, LiveServer, idle_server, until


def test_the_queue_and_a_running_job_survive_a_killed_server(tmp_path):
    with LiveServer(tmp_path) as server:
        running, token = server.start_drawing(), server.token
        queued = server.client.submit(LINEAR_JOB)["id"]
        server.process.kill()
        server.stop()
        server.start()

        assert server.token == token
        draws = server.client.job(running["id"])["draws"]
        until(lambda: server.client.job(running["id"])["draws"] > draws)
        assert server.client.job(running["id"])["worker"] == running["worker"]
        assert server.client.job(queued)["state"] == "queued"
        server.client.cancel(running["id"])
        assert server.client.wait(queued, timeout=120)["state"] == "succeeded"


def test_an_open_event_stream_ends_cleanly_at_shutdown(tmp_path):
    with LiveServer(tmp_path, BNODE_TOKEN="chosen by hand") as server:
        events = server.client.events(server.client.submit(SMALL_JOB)["id"])
        assert next(events).data["state"] == "queued"
        server.process.terminate()
        assert "succeeded" not in [event.data.get("state") for event in events]
        server.stop()
    assert not (tmp_path / "token").exists()


def test_the_token_is_readable_by_its_owner_alone(server):
    assert stat.S_IMODE((server.home / "token").stat().st_mode) == 0o600
    assert len(server.token) >= 32


def test_a_port_in_use_is_named(server, tmp_path):
    port = httpx.URL(server.url).port
    with pytest.raises(StartupError, match=f"127.0.0.1:{port}.*--port"):
        Server(Settings.from_environment(tmp_path), "127.0.0.1", port)


def test_a_database_from_a_newer_release_is_left_alone(tmp_path):
    settings = Settings.from_environment(tmp_path)
    open_service(settings).database.close()
    with closing(sqlite3.connect(settings.database_file)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(StartupError, match="newer bnode"):
        open_service(settings)


def test_a_damaged_database_or_an_unusable_home_is_named(tmp_path):
    settings = Settings.from_environment(tmp_path)
    settings.database_file.write_text("not a database" * 100)
    with pytest.raises(StartupError, match="backup"):
        open_service(settings)
    with pytest.raises(StartupError, match="--home"):
        open_service(Settings.from_environment(settings.database_file))


def test_a_connection_stays_open_for_longer_than_a_client_would_use_it_again(tmp_path):
    with idle_server(tmp_path) as server:
        connection = http.client.HTTPConnection(server.url.removeprefix("http://"))
        with closing(connection):
            for pause in (0, httpx.Limits().keepalive_expiry + 0.5):
                time.sleep(pause)
                connection.request("GET", "/healthz")
                assert connection.getresponse().read() == b'{"status":"ok"}'
