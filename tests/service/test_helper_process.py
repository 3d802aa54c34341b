"""Calling a function in a helper process. The functions at the top are the ones that it calls."""

import asyncio
import errno
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

from bnode.service.processes.helper import HelperError, HelperProcess
from tests.serving import until

FUNCTIONS = """
import builtins, os, time
from pathlib import Path
from numpy.typing import NDArray

def echo(value):
    print("noise", flush=True)
    os.write(1, b"more noise")
    return value

def describe(path: Path, values: NDArray):
    return path.suffix, values.sum(), os.getpid(), os.nice(0), dict(os.environ)

def fail(kind, *arguments):
    raise getattr(builtins, kind)(*arguments)

def linger(marker: Path):
    marker.write_text(str(os.getpid()))
    time.sleep(600)

def allocate(size):
    return len(bytearray(size))
"""


@pytest.fixture(autouse=True)
def _importable_functions(tmp_path, monkeypatch):
    (tmp_path / "called.py").write_text(FUNCTIONS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)


def lingering_process(marker):
    return psutil.Process(int(until(lambda: marker.exists() and marker.read_text())))


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_json_and_arrays_come_back_unchanged_whatever_the_function_prints():
    arrays = [
        np.arange(600_000, dtype=np.float32).reshape(3, -1).T,
        np.arange(10)[::3],
        np.array(True),
        np.empty((0, 3), ">f8"),
    ]
    document = {"text": "a\n\ud800", "numbers": [1, float("inf")], "nothing": None}
    with HelperProcess("called:echo") as helper:
        echoed = helper.call({"arrays": arrays})["arrays"]
        for unsendable in (np.array([{}]), object()):
            with pytest.raises(TypeError, match="arrays of numbers"):
                helper.call(unsendable)
        assert helper.call([np.float32(0.5), np.int64(2), np.bool_(True)]) == [0.5, 2, True]
        assert helper.call(document) == document
    for sent, received in zip(arrays, echoed, strict=True):
        np.testing.assert_array_equal(received, sent, strict=True)


def test_one_process_takes_typed_arguments_and_gets_no_secrets(monkeypatch):
    withheld = {"BNODE_TOKEN", "BNODE_DATABASE_URL", "RAY_AUTH_TOKEN"}
    for name in withheld:
        monkeypatch.setenv(name, "a secret")
    with HelperProcess("called:describe", environment={"GIVEN": "yes"}, niceness=1) as helper:
        suffix, total, pid, niceness, environment = helper.call(Path("a.csv"), np.ones(3))
        assert helper.call("b", np.ones(1))[2] == pid != os.getpid()
    assert (suffix, total, niceness) == (".csv", 3, min(os.nice(0) + 1, 19))
    assert (environment["GIVEN"], withheld & environment.keys()) == ("yes", set())
    assert not psutil.pid_exists(pid)


def test_named_errors_are_raised_again_and_others_are_logged_without_secrets(tmp_path):
    with HelperProcess("called:fail", log_file=tmp_path / "log") as helper:
        with pytest.raises(LookupError, match="no such key"):
            helper.call("KeyError", "no such key", errors=[OSError, LookupError])
        with pytest.raises(OSError, match="full") as caught:
            helper.call("OSError", errno.ENOSPC, "full", errors=[OSError])
        assert caught.value.errno == errno.ENOSPC
        with pytest.raises(HelperError, match="ValueError"):
            helper.call("ValueError", "postgresql://ada:hunter2@db", errors=[OSError])
    assert "ValueError: postgresql://ada:***@db" in (tmp_path / "log").read_text()


def test_a_call_that_overruns_is_stopped(tmp_path):
    with HelperProcess("called:linger") as helper, pytest.raises(HelperError, match=r"0\.2 s"):
        helper.call(tmp_path / "marker", seconds=0.2)


def test_an_allocation_past_the_memory_limit_fails():
    with HelperProcess("called:allocate", memory_limit_bytes=50 << 20) as helper:
        with pytest.raises(MemoryError):
            helper.call(100 << 20, errors=[MemoryError])
        assert helper.call(10 << 20) == 10 << 20


def test_a_death_says_whether_the_call_had_begun(tmp_path):
    with HelperProcess("called:linger") as helper, ThreadPoolExecutor() as pool:
        calling = pool.submit(helper.call, tmp_path / "marker")
        lingering_process(tmp_path / "marker").kill()
        assert (str(calling.exception()), calling.exception().began) == ("status -9", True)
        assert not pool.submit(helper.call, tmp_path / "marker").exception().began


def test_cancelling_a_call_ends_the_process(tmp_path):
    async def cancel():
        calling = asyncio.create_task(
            HelperProcess("called:linger").call_async(tmp_path / "marker")
        )
        process = await asyncio.to_thread(lingering_process, tmp_path / "marker")
        calling.cancel()
        await asyncio.wait([calling])
        assert has_ended(process)

    asyncio.run(cancel())


def test_it_ends_in_the_middle_of_a_call_when_its_parent_is_killed(tmp_path):
    program = (
        "import sys; from bnode.service.processes.helper import HelperProcess; "
        "HelperProcess('called:linger').call(sys.argv[1])"
    )
    with subprocess.Popen([sys.executable, "-c", program, tmp_path / "marker"]) as parent:
        try:
            process = lingering_process(tmp_path / "marker")
        finally:
            parent.kill()
    until(lambda: has_ended(process))
