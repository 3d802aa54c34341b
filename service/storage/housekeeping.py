"""The server's slow threads, which sweep the store and hold a reserve on the home's disk."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import takewhile

from bnode.posterior.stores import StoreError
from bnode.service.database.connection import Database
from bnode.service.settings import Settings
from bnode.service.storage.orphans import sweep
from bnode.service.storage.recovery import unknown_jobs
from bnode.service.storage.reserve import Reserve

RESERVE_SECONDS = 0.5
# A request to a store that has frozen must not hold up the server's end.
JOIN_SECONDS = 1.0
JOBS_NAMED = 5

logger = logging.getLogger(__name__)


@contextmanager
def housekeeping(settings: Settings, database: Database) -> Iterator[None]:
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

    with closing(Reserve(settings.home)) as reserve:
        chores = {sweep_once: settings.sweep_seconds, reserve.adjust: RESERVE_SECONDS}
        threads = [
            threading.Thread(target=_repeat, args=[*chore, stop], name="housekeeping", daemon=True)
            for chore in chores.items()
        ]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stop.set()
            for thread in threads:
                thread.join(JOIN_SECONDS)


def _repeat(chore: Callable[[], None], seconds: float, stop: threading.Event) -> None:
    while not stop.is_set():
        try:
            chore()
        except StoreError as error:
            logger.warning("%s It will be swept later.", error)
        except Exception:
            logger.exception("A chore failed, and will be tried again.")
        stop.wait(min(seconds, threading.TIMEOUT_MAX))
