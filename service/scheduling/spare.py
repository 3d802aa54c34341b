"""A worker that is started ahead of need, as importing torch takes longer than a short job does.

It holds no GPU while it waits, and ends with its server unless it has a job by then.
"""

import socket
import subprocess
import sys
from collections.abc import Sequence


def module_command(module: str) -> list[str]:
    # -P: a folder in the working directory must not shadow a package.
    return [sys.executable, "-P", "-u", "-m", module]


class Spare:
    def __init__(self, environment: dict[str, str]) -> None:
        self._environment = environment
        self._line, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                module_command("bnode.service.worker.spare"),
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=environment,
                start_new_session=True,
            )

    def suits(self, environment: dict[str, str]) -> bool:
        return environment == self._environment and self.process.poll() is None

    def dismiss(self) -> None:
        self._line.close()
        self.process.kill()
        self.process.wait()

    def hand_over(self, arguments: Sequence[str], log: int, lock: int) -> bool:
        """Makes it a worker with those arguments and open files, unless it is dead."""
        try:
            socket.send_fds(self._line, [" ".join(arguments).encode()], [log, lock])
        except OSError:
            return False
        self._line.close()
        return True
