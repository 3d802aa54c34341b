"""`bnode watch`, on a terminal, while its server goes away and comes back."""

import os
import pty
import re
import subprocess
from contextlib import suppress
from urllib.parse import urlsplit

import numpy as np
import pytest

from bnode.client import Client, ClientError
from bnode.client.commands.watching import follow, metrics_line, sparkline
from tests.recorded_job import RecordedJob
from tests.serving import COMMAND, idle_server


class Terminal:
    def __init__(self, server, *arguments):
        self._screen, child = pty.openpty()
        settings = {"BNODE_URL": server.url, "BNODE_HOME": str(server.home)}
        environment = os.environ | settings | {"TERM": "xterm", "COLUMNS": "100", "PYTHONUTF8": "1"}
        self.process = subprocess.Popen([*COMMAND, *arguments], stderr=child, env=environment)
        os.close(child)
        self._shown = b""

    @property
    def text(self):
        return re.sub(r"\x1b\[[\d;?]*\w", "", self._shown.decode(errors="replace"))

    def await_text(self, pattern):
        with suppress(OSError):  # The command has ended.
            while not re.search(pattern, self.text):
                self._shown += os.read(self._screen, 1 << 16)
        assert re.search(pattern, self.text), self.text

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._screen)


def test_the_view_is_live_and_misses_and_repeats_nothing_over_a_restart(tmp_path, request):
    with idle_server(tmp_path) as server:
        job = RecordedJob(server)
        job.warn("The first warning.")
        job.take_steps(400, loss=np.linspace(2, 0.25, 400))
        terminal = Terminal(server, "watch", job.id)
        request.addfinalizer(terminal.close)
        terminal.await_text(r"loss +0\.250 +▇.*▂")
        terminal.await_text("GPU memory +200.0 MB")
    terminal.await_text("Lost the server")
    job.warn("The second warning.")
    job.take_steps(100)
    with idle_server(tmp_path, urlsplit(server.url).port):
        terminal.await_text("500/100000")
        job.finish("failed", "The end.")
        terminal.await_text("Error: The end.")
    assert terminal.process.wait() == 1
    assert re.findall(r"The (\w+) warning", terminal.text) == ["first", "second"]


def test_it_gives_up_on_a_server_that_stays_away(tmp_path, monkeypatch):
    with idle_server(tmp_path) as server:
        job = server.client.job(RecordedJob(server).id)
    with Client(server.url, "any") as client:
        answers, ask = [job], client.job
        monkeypatch.setattr(client, "job", lambda job_id: answers.pop() if answers else ask(job_id))
        with pytest.raises(ClientError, match="watch it when the server is back"):
            follow(client, job["id"], reconnect_seconds=0.1)


def test_what_is_flat_looks_flat_and_what_is_not_finite_is_left_out():
    assert sparkline([1000, 1001, None, 0]) == "▇▇ ▁"
    assert sparkline([0, 0]) == "▁▁"
    assert metrics_line({"loss": None, "host_rss_bytes": 2e9}, {}) == "RAM 2.0 GB"
