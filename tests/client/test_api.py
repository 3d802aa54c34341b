import socket
import subprocess
import sys

import pytest

from bnode.client import ApiError, Client, ClientError


def test_a_refusal_carries_its_status_and_fields(server):
    with pytest.raises(ApiError) as caught:
        server.client.submit({"preset": "digits-sgld", "prior": {"scale": float("inf")}})
    assert caught.value.status == 422
    assert [error["field"] for error in caught.value.errors] == ["prior.scale"]


def test_a_spec_may_be_a_file_or_a_presets_name(server, tmp_path):
    (path := tmp_path / "job.yaml").write_text("preset: digits-sgld")
    assert server.client.validate(path) == server.client.validate("digits-sgld")


def test_an_absent_server_is_explained():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        with Client(url) as client, pytest.raises(ClientError, match="bnode serve"):
            client.job("any")
    with pytest.raises(ClientError, match="write it like"):
        Client("localhost:8000")


def test_an_id_stays_one_part_of_the_path(server):
    with pytest.raises(ApiError, match=r"no job 'a\?b#c'"):
        server.client.job("a?b#c")
    with pytest.raises(ClientError, match="not a job's id"):
        server.client.job("..")


def test_a_failed_download_leaves_the_old_file_and_nothing_else(server, finished_job, tmp_path):
    target = tmp_path / "draws.safetensors"
    target.write_text("precious")
    with pytest.raises(ApiError, match="selects no draw"):
        server.client.download(finished_job["id"], target, start=99)
    with pytest.raises(ClientError, match="Cannot save"):
        server.client.download(finished_job["id"], tmp_path / "absent" / "draws")
    assert list(tmp_path.iterdir()) == [target]
    assert target.read_text() == "precious"


def test_waiting_shows_progress_only_when_asked(server, finished_job, capsys, monkeypatch):
    assert server.client.wait(finished_job["id"]) == finished_job
    assert capsys.readouterr() == ("", "")
    server.client.wait(finished_job["id"], progress=True)
    assert capsys.readouterr() == ("", "step 200/200  10 draws\n")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    server.client.wait(finished_job["id"], progress=True)
    assert "━" in capsys.readouterr().err


def test_the_client_loads_neither_torch_nor_the_server():
    code = "import sys, bnode.client.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-P", "-c", code], text=True).split()
    assert "httpx" in loaded
    assert not {"torch", "fastapi", "sqlalchemy", "pandas", "numpy", "pydantic"} & set(loaded)
