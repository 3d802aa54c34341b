"""A network of the tests' own, with nothing in it but loopback, and one door that opens inwards.

Run as a program, this holds the namespace: it relays the connections of a socket that was made
outside to a port inside, and ends all that runs inside when its standard input closes.
"""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path


class NetworkNamespace:
    def __init__(self, inner_port):
        self._inner_port, self._unprivileged = inner_port, os.geteuid() != 0

    def __enter__(self):
        from tests.programs import require_program, unavailable

        self._ip, unshare = require_program("ip"), [require_program("unshare"), "--net"]
        unshare += ["--map-root-user"] * self._unprivileged
        if (trial := subprocess.run([*unshare, "true"], capture_output=True, text=True)).returncode:
            unavailable(f"needs a network namespace, which cannot be made: {trial.stderr.strip()}")
        with socket.create_server(("127.0.0.1", 0)) as door:
            self.outer_port = door.getsockname()[1]
            arguments = str(door.fileno()), str(self._inner_port), namespace_of(os.getpid())
            self._holder = subprocess.Popen(
                [*unshare, sys.executable, "-P", __file__, *arguments],
                pass_fds=[door.fileno()],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,
            )
        assert self._holder.stdout.readline() == b"ready\n"
        self._output(self._ip, "link", "set", "lo", "up")
        return self

    def __exit__(self, *_):
        self._holder.communicate(timeout=60)

    def inside(self, *command):
        as_user = ["--user", "--preserve-credentials"] * self._unprivileged
        return ["nsenter", f"--target={self._holder.pid}", "--net", *as_user, *command]

    def assert_no_way_out(self):
        links = self._output(self._ip, "-brief", "link", "show", "up").splitlines()
        assert [link.split()[0] for link in links] == ["lo"]
        for family in ("-4", "-6"):
            routes = self._output(self._ip, family, "route", "show", "table", "all").splitlines()
            assert all(" dev lo " in route and "default" not in route for route in routes), routes

    @contextlib.contextmanager
    def door_shut(self):
        self._holder.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._holder.send_signal(signal.SIGCONT)

    def _output(self, *command):
        return subprocess.check_output(self.inside(*command), text=True)


def namespace_of(pid):
    return str(Path(f"/proc/{pid}/ns/net").readlink())


def _hold(door_descriptor, port, outer_namespace):
    own = namespace_of(os.getpid())
    assert own != outer_namespace, "not in a namespace of its own"
    door = socket.socket(fileno=int(door_descriptor))
    threading.Thread(target=_relay, args=[door, int(port)], daemon=True).start()
    print("ready", flush=True)
    sys.stdin.read()
    # Whatever is in this namespace was started by the tests, though it may have lost its parent.
    for pid in (int(path.name) for path in Path("/proc").glob("[0-9]*")):
        with contextlib.suppress(OSError):
            if pid != os.getpid() and namespace_of(pid) == own:
                os.kill(pid, signal.SIGKILL)


def _relay(door, port):
    while True:
        outer, _ = door.accept()
        try:
            inner = socket.create_connection(("127.0.0.1", port))
        except OSError:
            outer.close()
            continue
        for ends in ((outer, inner), (inner, outer)):
            threading.Thread(target=_copy, args=ends, daemon=True).start()


def _copy(source, target):
    with contextlib.suppress(OSError):
        while chunk := source.recv(1 << 16):
            target.sendall(chunk)
        target.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    _hold(*sys.argv[1:])
