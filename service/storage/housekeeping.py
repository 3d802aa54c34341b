"""The server's background threads, which sweep the store and reserve space on the home's disk."""

import logging
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import BinaryIO

from bnode.posterior.stores import StoreError
from bnode.posterior.stores.local import headroom_bytes
from bnode.service.database.connection import Database
from bnode.service.settings import Settings
from bnode.service.storage.orphans import sweep
from bnode.service.storage.recovery import unknown_jobs

RESERVE_SECONDS = 0.5
BLOCK_BYTES = 64 << 10
# A request to a store that has frozen must not hold up the server's end.
JOIN_SECONDS = 1.0
JOBS_NAMED = 5

logger = logging.getLogger(__name__)


@contextmanager
def housekeeping(settings: Settings, database: Database) -> Iterator[None]:
    """Runs the threads within a `with` block."""
    stop, reported = threading.Event(), set[str]()

    def sweep_once() -> None:
        if count := sum(takewhile(lambda _: not stop.is_set(), sweep(settings, database))):
            logger.info("Swept %d files of deleted jobs and abandoned attempts.", count)
        if not reported.issuperset(unknown := unknown_jobs(settings, database)):
            reported.update(unknown)
            logger.warning(
                "The store has jobs that the database lacks (%d, such as %s). Their files are "
                "kept, and `bnode recover` brings them back.",
                len(unknown),
                ", ".join(unknown[:JOBS_NAMED]),
            )

    with closing(DiskReserve(settings.home)) as reserve:
        duties = {sweep_once: settings.sweep_seconds, reserve.adjust: RESERVE_SECONDS}
        threads = [
            threading.Thread(target=_repeat, args=[*duty, stop], name="housekeeping", daemon=True)
            for duty in duties.items()
        ]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stop.set()
            for thread in threads:
                thread.join(JOIN_SECONDS)


def _repeat(duty: Callable[[], None], seconds: float, stop: threading.Event) -> None:
    while not stop.is_set():
        try:
            duty()
        except StoreError as error:
            logger.warning("%s It will be swept later.", error)
        except Exception:
            logger.exception("Housekeeping failed, and will be tried again.")
        stop.wait(min(seconds, threading.TIMEOUT_MAX))


class DiskReserve:
    """Space that the server holds on the home's disk, and frees when something else has filled it.

    The database can then still record a warning, a cancel, or the delete that makes room.
    """

    def __init__(self, home: Path) -> None:
        self._home = home
        self._file: BinaryIO | None = None

    def adjust(self) -> None:
        """Frees the space if the disk is nearly full, and takes it when there is room."""
        # Half the store's headroom, so that no shard can take what is given up.
        disk = shutil.disk_usage(self._home)
        size = headroom_bytes(disk.total) // 2
        if disk.free < size // 2:
            self.close()
        elif self._file is None and disk.free > 2 * size:
            self._take(size)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None

    def _take(self, size: int) -> None:
        # With no name, it is in no backup and cannot outlive the server.
        self._file = tempfile.TemporaryFile(dir=self._home, buffering=0)  # noqa: SIM115 (held)
        block = os.urandom(BLOCK_BYTES)  # Zeros would take no space on a disk that compresses.
        with suppress(OSError):
            for _ in range(size // BLOCK_BYTES):
                self._file.write(block)
