"""What the service asks of a database, of SQLite and PostgreSQL alike."""

import json
import math
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import numpy as np
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from sqlalchemy import func, select, text

from bnode.posterior.storage.shards import Shard
from bnode.service.database import jobs, metrics
from bnode.service.database.connection import Database, now
from bnode.service.database.migrations import upgrade
from bnode.service.database.tables import Event, Job, State, Table
from bnode.service.routes.jobs import PageQuery, read_page
from bnode.service.worker.recorder import JobTakenError, Recorder
from tests.serving import SMALL_JOB

REPEATED = settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
UPGRADE = """
from bnode.service.database.connection import Database
from bnode.service.database.migrations import upgrade
from bnode.service.settings import Settings
database = Database(Settings.from_environment())
print(flush=True)
upgrade(database)
"""


@pytest.fixture(params=["sqlite", "postgres"])
def backend(request):
    return request.param


def test_the_migrations_make_the_schema_that_the_code_expects(service):
    with service.database.reading() as session:
        context = MigrationContext.configure(session.connection())
        assert compare_metadata(context, Table.metadata) == []


def test_an_earlier_releases_failure_gets_its_code(service):
    with service.database.writing() as session:
        job = jobs.submit(session, service.admit(SMALL_JOB), "", None)
        jobs.finish(session, job, State.FAILED, "The job ran out of GPU memory while sampling.")
    with service.database.writing() as session:
        session.execute(text("ALTER TABLE jobs DROP COLUMN failure"))
        session.execute(text("UPDATE alembic_version SET version_num = '0004'"))
    upgrade(service.database)
    with service.database.reading() as session:
        assert jobs.find(session, job.id).failure == "memory"


def test_servers_that_start_together_migrate_once(settings):
    environment = settings.environment() | {"BNODE_DATABASE_URL": settings.database_url or ""}
    options = {"env": os.environ | environment, "stdout": subprocess.PIPE}
    with closing(Database(settings)) as database:
        with database.writing() as session:
            session.connection()  # Holds them back until both are ready.
            rivals = [subprocess.Popen([sys.executable, "-c", UPGRADE], **options) for _ in "ab"]
            for rival in rivals:
                with rival.stdout:
                    rival.stdout.readline()
        assert [rival.wait() for rival in rivals] == [0, 0]
        with database.reading() as session:
            assert jobs.in_state(session, State.QUEUED) == []


def test_a_reader_keeps_its_snapshot_and_reads_while_another_writes(service, enqueue):
    enqueue()
    with service.database.writing() as writer, ThreadPoolExecutor(1) as pool:
        writer.scalar(select(Job)).step = 7
        writer.flush()
        with service.database.reading() as reader:
            assert reader.scalar(select(Job.step)) == 0
            committed = pool.submit(writer.commit)
            wait([committed], timeout=0.3)  # SQLite's commit waits for the reader to end.
            assert reader.scalar(select(Job.step)) == 0
        committed.result()
    with service.database.reading() as reader:
        assert reader.scalar(select(Job.step)) == 7


def test_the_clock_runs_within_a_transaction(service):
    with service.database.writing() as session:
        assert time.time() - 0.001 <= now(session) < now(session) <= time.time() + 0.001


@REPEATED
@given(st.text())
@example("a\0b")
@example("%s %(id)s \\ ' 猫")
def test_any_text_can_be_looked_up_and_stored(service, enqueue, text):
    job_id = enqueue()
    with service.database.writing() as session:
        assert jobs.find(session, text) is jobs.find_by_key(session, text) is None
        jobs.warn(session, job := jobs.find(session, job_id), text)
        jobs.finish(session, job, State.FAILED, text)
    with service.database.reading() as session:
        job = jobs.find(session, job_id)
    assert job.warnings == [text]
    assert job.error in (text, text.replace("\0", "\N{REPLACEMENT CHARACTER}"))


def test_large_integers_and_numbers_that_are_not_finite_are_kept(service, enqueue):
    job_id, report = enqueue(), {"scores": [math.nan, math.inf, -math.inf, "NaN", 0.1]}
    with service.database.writing() as session:
        job = jobs.find(session, job_id)
        job.evaluation, job.step = report, 2**62 + 1
        session.add(Event(id=2**40, job_id=job_id, kind="late", data={}))
    with service.database.reading() as session:
        assert repr(jobs.find(session, job_id).evaluation) == repr(report)
        assert repr(session.scalar(select(func.sum(Job.step)))) == repr(2**62 + 1)
        assert [event.kind for event in jobs.events_after(session, job_id, 2**39)] == ["late"]
        assert len(json.loads(read_page(PageQuery(cursor=2**63 - 1), session))["items"]) == 1


def test_deleting_a_job_deletes_what_belongs_to_it(service, enqueue):
    job_id = enqueue()
    with service.database.writing() as session:
        metrics.write(session, job_id, 1, {"x": np.ones((1, 3))})
    with service.database.writing() as session:
        session.delete(jobs.find(session, job_id))
    with service.database.reading() as session:
        assert metrics.names(session, job_id) == jobs.events_after(session, job_id, 0) == []


def test_writers_that_read_first_take_turns_and_lose_no_update(service, enqueue):
    job_id = enqueue()

    def count(_):
        with service.database.writing() as session:
            jobs.find(session, job_id).step += 1

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(count, range(100)))
    with service.database.reading() as session:
        assert jobs.find(session, job_id).step == 100


def test_nothing_but_a_resume_changes_a_finished_job(service, enqueue):
    job_id = enqueue()
    with service.database.writing() as session:
        job = jobs.find(session, job_id)
        jobs.start(session, job, "cpu", "here")
        jobs.finish(session, job, State.FAILED, "lost")
        jobs.finish(session, job, State.SUCCEEDED)
    assert (job.state, job.error) == ("failed", "lost")
    with pytest.raises(JobTakenError):
        Recorder(service.settings, service.database, job_id, 1).warn("late")


def test_a_stale_attempts_writes_are_refused(service, enqueue):
    job_id = enqueue()
    stale, present = (Recorder(service.settings, service.database, job_id, n) for n in (1, 2))
    with service.database.writing() as session:
        job = jobs.find(session, job_id)
        jobs.start(session, job, "cpu", "here")
        jobs.lose_worker(session, job, "was lost", max_retries=1)
        jobs.start(session, job, "cpu", "there")
    stale.steps_taken(1, {"loss": np.ones((1, 9))})
    with pytest.raises(JobTakenError):
        stale.shards_written(Shard(0, [1], 4, "", attempt=1))
    with pytest.raises(JobTakenError):
        stale.checkpoint_taken(9, b"")
    with present.job() as (_, job):
        assert (job.step, job.draws, job.checkpoint) == (0, 0, None)


def test_steps_whose_metrics_were_lost_read_as_nan_and_shift_no_others(service, enqueue):
    job_id, expected = enqueue(), np.full(3000, np.nan)
    with service.database.writing() as session:
        for first_step in (1030, 1040, 2999):
            metrics.write(session, job_id, first_step, {"x": np.array([[1.0, 2.0]])})
            expected[first_step - 1 : first_step + 1] = 1, 2
        assert metrics.names(session, job_id) == ["x"]
        read = metrics.read(session, job_id, 0, "x", range(1, 3001))
    np.testing.assert_array_equal(read, expected)


@REPEATED
@given(st.lists(st.sampled_from([1, 7, 1023, 1024, 1025, 2500]), min_size=1, max_size=4), st.data())
def test_metrics_read_back_however_they_were_written(service, enqueue, lengths, data):
    job_id, total = enqueue(), sum(lengths)
    values = np.arange(total) + 2.0**40
    values[::5] = np.nan
    chains = np.stack([-values, values])
    for stop, length in zip(np.cumsum(lengths).tolist(), lengths, strict=True):
        stale = np.zeros((2, data.draw(st.sampled_from([1, 30, 1100]))))
        with service.database.writing() as session:
            for rows in (stale, chains[:, stop - length : stop]):
                metrics.write(session, job_id, stop - length + 1, {"x": rows})
    start = data.draw(st.integers(1, total))
    stop = data.draw(st.integers(start, total + 1))
    with service.database.reading() as session:
        read = metrics.read(session, job_id, 1, "x", range(start, stop))
    np.testing.assert_array_equal(read, values[start - 1 : stop - 1])
