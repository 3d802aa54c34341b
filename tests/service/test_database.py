from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bnode.posterior.shards import Shard
from bnode.service.database import jobs, metrics
from bnode.service.database.tables import State, Table
from bnode.service.recorder import JobTakenError, Recorder
from bnode.service.series import to_series


def test_the_migrations_make_the_schema_that_the_code_expects(service):
    with service.database.reading() as session:
        context = MigrationContext.configure(session.connection())
        assert compare_metadata(context, Table.metadata) == []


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
        stale.shard_written(Shard(0, [1], 4, "", attempt=1))
    with pytest.raises(JobTakenError):
        stale.checkpoint_taken(9, b"")
    with present.job() as (_, job):
        assert (job.step, job.draws, job.checkpoint) == (0, 0, None)


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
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


@given(st.lists(st.floats(-1e9, 1e9), min_size=2, max_size=60), st.data())
def test_thinning_keeps_the_extremes(values, data):
    points = data.draw(st.integers(1, len(values) - 1))
    series = to_series(range(1, len(values) + 1), {"x": np.array(values)}, points)
    assert len(set(series.step)) == points
    assert series.step[-1] == len(values)
    assert (min(series.low["x"]), max(series.high["x"])) == (min(values), max(values))


def test_what_is_not_finite_goes_out_as_null():
    column = np.array([np.nan, np.nan, np.nan, 2.0, np.inf, 1.0])
    assert to_series(range(1, 7), {"x": column}, None).values["x"] == [None] * 3 + [2, None, 1]
    assert to_series(range(1, 7), {"x": column}, 3).values["x"] == [None, 2, None]
