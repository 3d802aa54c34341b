"""Ties a database to its store: the database records the store's URL, and the store its owner.

The first keeps a changed setting from hiding old draws. The second keeps two databases from
writing to one job's folder.
"""

import json
import logging
import secrets
from contextlib import suppress
from itertools import islice

from sqlalchemy import select
from sqlalchemy.orm import Session

from bnode.posterior.storage.shards import shard_name
from bnode.posterior.stores import LocalStore, Store, StoreError
from bnode.service.database import jobs, sqlite
from bnode.service.database.connection import Database
from bnode.service.database.tables import Job, ShardRecord, State, StoreRecord
from bnode.service.settings import JOBS, Settings, StartupError, job_files, shard_files

MARK_FILE = "bnode-store.json"
MARK_BYTES = 1024
JOBS_NAMED = 3

logger = logging.getLogger(__name__)


def notice_lost_database(settings: Settings) -> None:
    """Refuses to make a new SQLite file where the last one has left jobs behind."""
    if not sqlite.is_missing(path := settings.database_file):
        return
    lost = f"The database {path} is missing or empty, but this home has had one"
    with suppress(StoreError):  # Claiming the store says what is wrong with it.
        if _has_homes_mark(settings) and any(settings.store.within(JOBS).entries()):
            raise StartupError(
                f"{lost}, whose jobs are kept: put it or a backup back, or set BNODE_DATABASE_URL "
                "as it was. If it is lost, `bnode recover` makes a new one from the jobs' files."
            )
        if any(LocalStore(settings.home / JOBS).entries()) or (settings.home / MARK_FILE).exists():
            logger.warning("%s. A new one is made.", lost)


def claim_store(settings: Settings, database: Database, *, recovering: bool = False) -> None:
    """Marks the store as this database's, and records its URL.

    Raises a StartupError if the store cannot be used, belongs to another database, or lacks files
    that the database lists. `recovering` takes it over from the database that this home had before.
    """
    try:
        if recovering and _has_homes_mark(settings):
            _release_from_other_owner(settings, database)
        _claim(settings, database)
    except StoreError as error:
        setting = "BNODE_STORE_URL" if settings.store_url else "the home"
        raise StartupError(f"Cannot keep draws in {setting}. {error}") from None
    # The home has the logs. If another database has marked it, they are just never swept.
    with suppress(StoreError), database.reading() as session:
        if not _mark_of(home := LocalStore(settings.home)):
            home.write(MARK_FILE, _mark(store_record(session)))


def store_record(session: Session) -> StoreRecord:
    """The database's one row about its store."""
    return session.scalars(select(StoreRecord)).one()


def is_owned(store: Store, record: StoreRecord) -> bool:
    """Whether the store is marked as belonging to the database that has this record."""
    return _mark_of(store) == _mark(record)


def recorded_url(settings: Settings) -> str:
    """The store's URL as the database records it. The home's is empty, so a home can be moved."""
    return "" if settings.store == LocalStore(settings.home) else settings.store.url


def _has_homes_mark(settings: Settings) -> bool:
    """Whether one database marked both the home and the store."""
    return bool(mark := _mark_of(LocalStore(settings.home))) and mark == _mark_of(settings.store)


def _release_from_other_owner(settings: Settings, database: Database) -> None:
    with database.reading() as session:
        record = session.scalar(select(StoreRecord))
    if record is None or not is_owned(settings.store, record):
        for store in (settings.store, LocalStore(settings.home)):
            store.delete([MARK_FILE])


def _claim(settings: Settings, database: Database) -> None:
    store, url = settings.store, recorded_url(settings)
    mark = _mark_of(store)
    # Committed before the store hears of it, so that no crash leaves a mark that nobody knows.
    with database.writing() as session:
        if (record := session.scalar(select(StoreRecord))) is None:
            session.add(record := StoreRecord(owner=secrets.token_hex(16), url=url))
    if mark == _mark(record) and url == record.url:
        return
    if mark and mark != _mark(record) and (url or any(store.within(JOBS).entries())):
        raise StartupError(
            f"The store {store.url} belongs to another database: go back to that database, or "
            f"choose another home or BNODE_STORE_URL. To hand the store over, delete its "
            f"{MARK_FILE}, and `bnode recover` then brings its jobs into this database."
        )
    if not settings.abandon_draws:
        _check_nothing_is_lost(database, store, record, moved=url != record.url)
    store.write(MARK_FILE, _mark(record))
    with database.writing() as session:
        store_record(session).url = url


def _check_nothing_is_lost(
    database: Database, store: Store, record: StoreRecord, *, moved: bool
) -> None:
    before = record.url or "the home"
    with database.reading() as session:
        running, lacking = jobs.in_state(session, State.RUNNING), _committed_files(session)
    if moved and running:
        raise StartupError(
            f"Job {running[0].id} is still writing to {before}: set BNODE_STORE_URL as it was, and "
            "let the job end or cancel it. If that store is gone, set BNODE_ABANDON_DRAWS=1 once."
        )
    for entry in store.within(JOBS).entries():
        lacking.pop((f"{JOBS}/{entry.name}", entry.size_bytes), None)
    if lacking:
        named = ", ".join(islice(dict.fromkeys(lacking.values()), JOBS_NAMED))
        raise StartupError(
            f"The draws were kept in {before}, and {store.url} lacks {len(lacking):,} of their "
            f"files (of jobs such as {named}): set BNODE_STORE_URL as it was, or bring the folder "
            f"{JOBS}/ there. To go on without them, set BNODE_ABANDON_DRAWS=1 once."
        )


def _committed_files(session: Session) -> dict[tuple[str, int], str]:
    """The job's id for each shard and checkpoint that the database lists, by name and size."""
    shard = ShardRecord
    query = select(shard.job_id, shard.first_draw, shard.attempt, shard.size_bytes)
    shards = {
        (f"{shard_files(job_id)}/{shard_name(first_draw, attempt)}", size_bytes): job_id
        for job_id, first_draw, attempt, size_bytes in session.execute(query)
    }
    return shards | {
        (f"{job_files(job_id)}/{checkpoint['name']}", checkpoint["size_bytes"]): job_id
        for job_id, checkpoint in session.execute(select(Job.id, Job.checkpoint))
        if checkpoint
    }


def _mark(record: StoreRecord) -> bytes:
    mark = {"format": "bnode-store", "format_version": 1, "owner": record.owner}
    return json.dumps(mark).encode()


def _mark_of(store: Store) -> bytes:
    return store.read(MARK_FILE, 0, MARK_BYTES).strip()
