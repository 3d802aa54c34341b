import json
import os
import subprocess

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bnode.client import Client, ClientError
from bnode.client.commands.jobs import show_jobs
from bnode.client.display import show_warnings
from bnode.service.redaction import printable, redact
from tests.postgres import PASSWORD
from tests.serving import COMMAND, SMALL_JOB, LiveServer, until

CARELESS_LAYER = """
import os
from typing import Literal
from bnode.spec import CustomLayer

class Careless(CustomLayer):
    type: Literal["careless"]

    def build(self, shape):
        ours = [text for name, text in os.environ.items() if name.startswith(("BNODE", "AWS"))]
        print("printed:", *ours, flush=True)
        raise RuntimeError("\\x1b[2J" + " ".join(ours))
"""


def offer_careless_layer(folder):
    (record := folder / "careless-1.dist-info").mkdir(parents=True)
    (record / "METADATA").write_text("Name: careless\nVersion: 1\n")
    (record / "entry_points.txt").write_text("[bnode.layers]\ncareless = careless:Careless\n")
    (folder / "careless.py").write_text(CARELESS_LAYER)
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))


def test_a_job_that_fails_with_every_secret_in_its_error_shows_none(
    tmp_path, postgres, bucket_url, capfd
):
    environment = {
        "BNODE_TOKEN": "the-owners-own-token",
        "BNODE_DATABASE_URL": postgres.new_database(),
        "BNODE_STORE_URL": bucket_url,
        "PYTHONPATH": offer_careless_layer(tmp_path / "site"),
    }
    layers = [{"type": "careless"}, *SMALL_JOB["model"]["layers"]]
    with LiveServer(tmp_path / "home", CUDA_VISIBLE_DEVICES="", **environment) as server:
        named = server.client.create_token("ada")["token"]
        with Client(server.url, named) as ada:
            job_id = ada.submit(SMALL_JOB | {"model": {"layers": layers}})["id"]
            worker = until(lambda: ada.job(job_id)["worker"])
            seen = [psutil.Process(pid).cmdline() for pid in (server.process.pid, worker["pid"])]
            job, log = ada.wait(job_id, timeout=240), ada.logs(job_id)
            seen += [job, log, list(ada.events(job_id)), ada.report(job_id), capfd.readouterr()]
    seen += [path.read_text("latin-1") for path in server.home.rglob("*") if path.is_file()]
    assert "postgresql://bnode:***@" in job["error"]
    assert "postgresql://bnode:***@" in log
    assert "printed: " in log
    assert "\x1b" not in log
    keys = os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]
    for secret in (environment["BNODE_TOKEN"], named, PASSWORD, *keys):
        assert secret not in json.dumps(seen)


@pytest.mark.parametrize(
    "setting",
    [
        "BNODE_DATABASE_URL=postgresql://ada:hunter2@/jobs?host=/no/such/folder",
        "BNODE_DATABASE_URL=mysql://ada:hunter2@127.0.0.1/jobs",
        "BNODE_STORE_URL=ftp://ada:hunter2@127.0.0.1/draws",
    ],
)
def test_a_server_that_cannot_start_does_not_repeat_the_password(tmp_path, setting):
    name, _, url = setting.partition("=")
    command = [*COMMAND, "serve", "--port", "0", "--home", tmp_path]
    ended = subprocess.run(command, env=os.environ | {name: url}, capture_output=True, timeout=120)
    assert name.encode() in ended.stderr
    assert b"hunter2" not in ended.stdout + ended.stderr


def test_a_clients_error_does_not_repeat_a_password():
    with pytest.raises(ClientError, match=r"htp://ada:\*\*\*@127"):
        Client("htp://ada:hunter2@127.0.0.1")


def test_a_password_is_hidden_however_it_is_spelt_and_a_common_word_is_left(monkeypatch):
    monkeypatch.setenv("BNODE_DATABASE_URL", "postgresql://u:long%40secret@db/x?sslpassword=bnode")
    assert redact("long@secret long%40secret `bnode jobs`") == "*** *** `bnode jobs`"
    assert redact(os.environ["BNODE_DATABASE_URL"]) == "postgresql://u:***@db/x?sslpassword=***"
    assert redact(f"bnode_{'0f' * 32} bnode_gated") == "*** bnode_gated"


@given(st.text())
def test_printable_text_is_one_line_and_plain_text_is_unchanged(text):
    assert len(printable(text).splitlines()) <= 1
    assert printable(text) == text or not text.isprintable()


def test_the_terminal_is_shown_control_codes_and_does_not_get_them(capsys):
    name = "\x1b]0;title\x07\x9b2J\u202e"
    job = dict.fromkeys(("id", "state", "step", "total_steps", "draws", "device", "engine"), "1")
    show_jobs([job | {"name": name, "waiting_for": None}])
    show_warnings([name])
    assert capsys.readouterr().out.count(r"\x1b]0;title\x07\x9b2J\u202e") == 2
