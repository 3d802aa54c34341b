"""Jobs on a real Ray cluster, whose nodes are busy, freeze and die."""

import json
from contextlib import ExitStack

import psutil
import pytest

from bnode.service.server import open_service
from bnode.service.settings import Settings, StartupError
from tests.dynamics.subjects import study_on
from tests.postgres import PASSWORD
from tests.ray_cluster import RayCluster, signal_all
from tests.service.test_executors import ExecutorContract, has_ended
from tests.serving import LINEAR_JOB, LiveServer, results_of, until

JOB = LINEAR_JOB | {
    "run": {"steps": 2000, "burn_in": 0, "thin": 100, "device": "cpu", "checkpoint_seconds": 0.1}
}


@pytest.fixture(scope="module")
def database_url(postgres):
    return postgres.new_database()


@pytest.fixture(scope="module")
def ray(database_url):
    with RayCluster(BNODE_DATABASE_URL=database_url) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("shared")


@pytest.fixture
def settings(ray, home, database_url, monkeypatch):
    for name, value in variables(ray, database_url).items():
        monkeypatch.setenv(name, value)
    return Settings.from_environment(home)


def variables(ray, database_url):
    return {
        "BNODE_DATABASE_URL": database_url,
        "BNODE_RAY_ADDRESS": ray.address,
        "BNODE_HEARTBEAT_SECONDS": "8",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": ray.token,
    }


def await_job(server, job_id, condition):
    return until(lambda: condition(job := server.client.job(job_id)) and job)


def reasons(server, job_id):
    return [
        event.data["reason"] for event in server.client.events(job_id) if "reason" in event.data
    ]


class TestRayExecutor(ExecutorContract):
    def test_the_token_is_needed_and_may_come_from_a_file(
        self, ray, settings, monkeypatch, tmp_path
    ):
        monkeypatch.setenv("RAY_AUTH_TOKEN", "not-the-clusters")
        with pytest.raises(StartupError, match=r"refuses.*RAY_AUTH_TOKEN"):
            open_service(settings)
        (tmp_path / "token").write_text(f"{ray.token}\n")
        monkeypatch.delenv("RAY_AUTH_TOKEN")
        monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", str(tmp_path / "token"))
        open_service(settings).database.close()

    def test_a_gpu_job_that_ray_never_got_is_offered_again_and_sees_one_card(self, ray, attempt):
        assert attempt.executor.inspect(attempt.job(device="cuda:0")) == ("Ray to accept it",)
        worker = psutil.Process(until(lambda: attempt.job().worker_pid))
        assert worker.environ()["CUDA_VISIBLE_DEVICES"] == "0"
        assert worker.environ()["RAY_JOB_STOP_WAIT_TIME_S"] == "20"
        assert worker in ray.processes_of("second")
        worker.kill()

    def test_a_worker_that_ray_has_forgotten_is_lost(self, attempt):
        assert "unknown to Ray" in attempt.executor.inspect(attempt.job(worker_pid=2**30)).how

    def test_a_node_without_bnode_says_so(self, attempt, monkeypatch):
        monkeypatch.setattr("bnode.service.scheduling.ray.executor.ENTRY_POINT", "absent.node")
        attempt.executor.start(job := attempt.job())
        assert "No module named 'absent'" in until(lambda: attempt.ended(job)).how

    def test_a_node_without_the_home_says_so(self, attempt, monkeypatch, tmp_path):
        monkeypatch.setattr(Settings, "environment", lambda _: {"BNODE_HOME": str(tmp_path)})
        attempt.executor.start(job := attempt.job())
        assert f"mount it at {tmp_path}" in until(lambda: attempt.ended(job)).how


class TestAServerOnRay:
    @pytest.fixture(scope="class")
    @staticmethod
    def served(ray, home, database_url):
        with LiveServer(home, **variables(ray, database_url)) as live:
            yield live

    def test_its_devices_are_the_clusters(self, served):
        devices = served.http.get("/v1/devices").json()["items"]
        names = {device["id"]: device["name"] for device in devices}
        assert names == {"cuda:0": "1 × Imagined in Ray", "cpu": "2 × core in Ray"}

        def validate(**run):
            return served.http.post("/v1/jobs/validate", json=JOB | {"run": JOB["run"] | run})

        assert validate(device="auto").json()["devices"] == ["cuda:0"]
        assert "Ray cluster has no device cuda:1" in validate(device="cuda:1").text
        assert (
            "Lower this" in validate(memory_limit_bytes=2 * devices[1]["memory_total_bytes"]).text
        )

    def test_jobs_are_accepted_and_wait_while_ray_does_not_answer(self, ray, served):
        with ray.network.door_shut():
            job_id = served.client.submit(JOB)["id"]
            await_job(served, job_id, lambda job: "does not answer" in str(job["waiting_for"]))
            served.client.cancel(job_id)
            job = served.client.wait(job_id, timeout=60)
        assert (job["state"], job["warnings"]) == ("cancelled", [])

    def test_a_dynamics_job_has_the_results_that_it_has_locally(self, served, server, tmp_path):
        assert study_on(served, tmp_path) == study_on(server, tmp_path)

    @pytest.mark.timeout(600)
    def test_a_job_outlasts_a_long_wait_and_a_frozen_and_a_killed_node(
        self, ray, served, server, tmp_path
    ):
        def await_checkpoint_on_second_node():
            before = served.client.job(job_id)["checkpoint_step"]
            job = await_job(served, job_id, lambda job: job["checkpoint_step"] != before)
            assert psutil.Process(job["worker"]["pid"]) in ray.processes_of("second")
            assert job["waiting_for"] is None

        with ExitStack() as head_is_busy:
            head_is_busy.enter_context(ray.occupied("head"))
            with ray.occupied("second"):
                job_id = served.client.submit(JOB)["id"]
                calm = server.client.submit(JOB)["id"]
                await_job(served, job_id, lambda job: job["waiting_for"] == "Ray to give it a core")
                await_job(served, job_id, lambda job: job["attempt"] == 2)

            await_checkpoint_on_second_node()
            signal_all(frozen := ray.processes_of("second"), psutil.Process.suspend)
            stale = served.client.job(job_id)
            await_job(served, job_id, lambda job: job["attempt"] > stale["attempt"])
            # Only the worker thaws, as when a node is cut off from Ray but not from the database.
            (worker,) = (each for each in frozen if each.pid == stale["worker"]["pid"])
            worker.resume()
            until(lambda: has_ended(worker))
            ray.kill_second()
            ray.restore()

            await_checkpoint_on_second_node()
            ray.kill_second()
        job = served.client.wait(job_id, timeout=200)

        assert (job["state"], job["draws"]) == ("succeeded", 20)
        server.client.wait(calm, timeout=200)
        assert results_of(served, job_id, tmp_path) == results_of(server, calm, tmp_path)
        first, *later = reasons(served, job_id)
        assert first == "Its worker waited for longer than Ray allows."
        assert (
            sum("lost with its Ray node" in why or "no sign of life" in why for why in later) >= 2
        )
        assert served.http.get(f"/v1/jobs/{job_id}/logs").text.count("Going on from step") == 2
        flexible = served.client.submit(JOB | {"run": JOB["run"] | {"device": "auto"}})["id"]
        waiting = await_job(served, flexible, lambda job: job["waiting_for"])
        assert waiting["waiting_for"] == "a node with a GPU (Imagined) to join Ray"
        everything = json.dumps(ray.http.get("/api/jobs/").json())
        assert "BNODE_HOME" in everything
        assert not any(secret in everything for secret in (PASSWORD, ray.token, served.token))
