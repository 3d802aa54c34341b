"""What the scheduler asks of an executor. test_ray.py holds Ray's to the same contract."""

from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest

from bnode.service.database import jobs
from bnode.service.database.tables import State
from bnode.service.devices import Hardware
from bnode.service.scheduling.executor import Ended
from bnode.service.scheduling.local import LocalExecutor
from bnode.service.server import executor_for
from tests.serving import until


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def start_spare(executor):
    """The process that the executor starts in one of its next rounds."""
    before = set(psutil.Process().children())
    (spare,) = until(lambda: executor.tidy() or set(psutil.Process().children()) - before)
    return spare


class ExecutorContract:
    @pytest.fixture
    def attempt(self, service, enqueue, monkeypatch):
        """The first at a job, on record but not started."""
        monkeypatch.setenv("BNODE_TOKEN", "for the server alone")
        executor, job_id = executor_for(service), enqueue()

        def job(**changes):
            with service.database.writing() as session:
                found = jobs.find(session, job_id)
                for name, value in changes.items():
                    setattr(found, name, value)
            return found

        def ended(job):
            executor.tidy()
            return isinstance(found := executor.inspect(job), Ended) and found

        def start():
            executor.start(job())
            return psutil.Process(until(lambda: job().worker_pid))

        with service.database.writing() as session:
            jobs.start(session, jobs.find(session, job_id), "cpu", executor.pool)
        yield SimpleNamespace(executor=executor, job=job, ended=ended, start=start)
        job(state=State.CANCELLED)
        executor.close()

    def test_it_has_free_slots_for_each_device(self, service):
        targets = executor_for(service).device_slots()
        assert [target.device.id for target in targets] == [
            d.id for d in service.hardware.describe()
        ]
        assert all(target.slots and not target.jobs and not target.closed for target in targets)

    def test_a_worker_is_kept_from_gpus_and_the_token_and_its_death_is_told(self, service, attempt):
        worker = attempt.start()
        assert worker.environ()["CUDA_VISIBLE_DEVICES"] == ""
        assert "BNODE_TOKEN" not in worker.environ()
        assert worker.cmdline()[-2:] == [attempt.job().id, "1"]
        assert "Attempt 1" in service.settings.log_file(attempt.job().id).read_text()
        assert attempt.executor.inspect(attempt.job()) is None
        worker.kill()
        ended = until(lambda: attempt.ended(attempt.job()))
        assert ended == Ended("was killed, perhaps by the system for lack of memory", at_fault=True)

    def test_a_later_server_of_its_pool_adopts_a_worker_and_can_end_it(self, service, attempt):
        worker, later = attempt.start(), executor_for(service)
        job = attempt.job()
        assert later.inspect(job) is None
        later.kill(job)
        until(lambda: attempt.ended(job))
        until(lambda: has_ended(worker), seconds=30)
        assert later.inspect(attempt.job(pool="elsewhere")) is None

    @pytest.mark.parametrize(
        ("change", "words"), [({"attempt": 2}, "is over"), ({"worker_pid": 2**30}, "has a worker")]
    )
    def test_a_worker_that_comes_late_changes_nothing(self, service, attempt, change, words):
        late, before = attempt.job(), attempt.job(**change)
        attempt.executor.start(late)
        assert until(lambda: attempt.ended(late)).how == "exited with status 1"
        assert words in service.settings.log_file(late.id).read_text()
        assert (attempt.job().worker_host, attempt.job().heartbeat_at) == (
            None,
            before.heartbeat_at,
        )


class TestLocalExecutor(ExecutorContract):
    @pytest.mark.parametrize("ready", [True, False], ids=["ready", "still-importing"])
    def test_a_spare_takes_the_job_and_is_adopted_like_any_worker(self, service, attempt, ready):
        executor = LocalExecutor(service.settings, service.hardware, spare_for=["cpu"])
        spare = start_spare(executor)
        if ready:
            assert until(lambda: any("llvmlite" in each.path for each in spare.memory_maps()))
        executor.start(attempt.job())
        assert until(lambda: attempt.job().worker_pid) == spare.pid
        assert "Attempt 1" in service.settings.log_file(attempt.job().id).read_text()
        assert attempt.executor.inspect(attempt.job()) is None
        attempt.executor.kill(attempt.job())
        assert until(lambda: attempt.ended(attempt.job()))

    def test_beside_a_gpu_a_job_on_the_cpu_has_a_spare_of_its_own(self, service, attempt):
        before = set(psutil.Process().children())
        executor = executor_for(replace(service, hardware=Hardware({"cuda:0": "GPU-0"})))
        executor.tidy()
        spares = set(psutil.Process().children()) - before
        shown = {spare.environ()["CUDA_VISIBLE_DEVICES"]: spare for spare in spares}
        assert shown.keys() == {"GPU-0", ""}
        executor.start(attempt.job())
        assert until(lambda: attempt.job().worker_pid) == shown[""].pid
        executor.kill(attempt.job())
        executor.close()
        assert has_ended(shown["GPU-0"])

    def test_a_spare_with_an_outdated_environment_is_replaced(self, service, attempt, monkeypatch):
        executor = LocalExecutor(service.settings, service.hardware, spare_for=["cpu"])
        outdated = start_spare(executor)
        monkeypatch.setenv("SET_BY_A_LIBRARY", "1")
        executor.start(attempt.job())
        worker = psutil.Process(until(lambda: attempt.job().worker_pid))
        assert worker.environ()["SET_BY_A_LIBRARY"] == "1"
        executor.kill(attempt.job())
        replacement = start_spare(executor)
        assert has_ended(outdated)
        assert replacement.environ()["SET_BY_A_LIBRARY"] == "1"
        executor.close()
        assert has_ended(replacement)

    def test_no_spare_takes_a_core_from_a_job_on_the_cpu(self, service, attempt):
        executor = LocalExecutor(service.settings, service.hardware, spare_for=["cpu"])
        executor.start(attempt.job())
        before = set(psutil.Process().children())
        executor.tidy()
        assert set(psutil.Process().children()) == before
        executor.kill(attempt.job())

    def test_a_job_does_not_wait_for_a_dead_spare(self, service, attempt):
        executor = LocalExecutor(service.settings, service.hardware, spare_for=["cpu"])
        spare = start_spare(executor)
        spare.kill()
        until(lambda: has_ended(spare))
        executor.start(attempt.job())
        assert until(lambda: attempt.job().worker_pid) != spare.pid
        executor.kill(attempt.job())
