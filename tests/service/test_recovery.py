"""A restored or lost database costs no job and no draw."""

import json
import os
import shutil
import subprocess
import tarfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import load

from bnode.posterior.stores import LocalStore, open_store
from bnode.service.database import jobs
from bnode.service.server import open_service
from bnode.service.settings import Settings, StartupError, job_files
from bnode.service.storage.job_file import JOB_FILE, JobFile, RecoveryError
from bnode.service.storage.orphans import sweep
from bnode.service.storage.recovery import recover_job, unknown_jobs
from bnode.spec.document import merge
from tests.homes import writing
from tests.serving import COMMAND, LINEAR_JOB, LiveServer, idle_server, until

JOB = LINEAR_JOB | {
    "sampler": {"type": "sghmc", "step_size": {"type": "constant", "value": 0.001}, "chains": 2},
    "run": {"steps": 40, "burn_in": 20, "thin": 2, "seed": 3, "device": "cpu"},
}
EXTENDED_STEPS = 60


def seen(server, job_id):
    """What a user can get of a job."""
    path = f"/v1/jobs/{job_id}"
    job = server.client.job(job_id)
    return {
        "job": {key: job[key] for key in ("name", "state", "spec", "step", "draws", "warnings")},
        "download": server.http.get(f"{path}/samples.safetensors").raise_for_status().content,
        "report": server.client.report(job_id),
    }


def prediction(server, job_id):
    return server.http.post(f"/v1/jobs/{job_id}/predict", json={"dataset": "digits"}).json()


def draws(download):
    return {name: array.tobytes() for name, array in load(download).items()}


def files_of(settings):
    return {entry.name for entry in settings.store.within("jobs").entries()}


def swept(settings):
    with closing(open_service(settings).database) as database:
        return sum(sweep(settings, database))


def recover(settings, job_id, spec=None):
    service = open_service(settings, recovering=True)
    with closing(service.database):
        return recover_job(service, job_id, spec)


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """A job that was run and then extended, with backups of the database along the way."""
    home, backups = tmp_path_factory.mktemp("history"), {}

    def back_up(name):
        backups[name] = (home / "bnode.sqlite").read_bytes()

    with idle_server(home) as server:
        back_up("empty")
        job_id = server.client.submit(JOB)["id"]
        back_up("queued")
    with LiveServer(home, CUDA_VISIBLE_DEVICES="") as server:
        assert server.client.wait(job_id, timeout=240)["state"] == "succeeded"
        back_up("shorter")
        server.client.resume(job_id, steps=EXTENDED_STEPS)
        assert server.client.wait(job_id, timeout=240)["draws"] == 20
        found = {"seen": seen(server, job_id), "prediction": prediction(server, job_id)}
    return SimpleNamespace(home=home, id=job_id, backups=backups, **found)


@pytest.fixture
def settings(history, tmp_path):
    return Settings.from_environment(shutil.copytree(history.home, tmp_path / "home"))


def test_a_job_that_a_restored_database_lacks_is_kept_named_and_brought_back(
    history, settings, caplog
):
    before = files_of(settings)
    settings.database_file.write_bytes(history.backups["empty"])
    with idle_server(settings.home) as server:
        until(lambda: "`bnode recover`" in caplog.text)
        assert history.id in caplog.text
        assert files_of(settings) == before
        command = [*COMMAND, "recover", "--home", settings.home]
        printed = subprocess.check_output(command, text=True)
        assert f"Job {history.id} is back, succeeded, with 20 draws" in printed
        assert seen(server, history.id) == history.seen
        assert prediction(server, history.id) == history.prediction
        assert server.http.get(f"/v1/jobs/{history.id}/samples.nc").status_code == 200
        assert server.client.metrics(history.id)["values"] == {}
    assert (swept(settings), files_of(settings)) == (0, before)


def test_deleting_the_database_and_its_mark_costs_nothing(history, settings, store_url, caplog):
    store, home = open_store(store_url), LocalStore(settings.home)
    for name, size_bytes, _ in home.within("jobs").entries():
        store.write(f"jobs/{name}", home.read(f"jobs/{name}", 0, size_bytes))
    for path in settings.home.glob("bnode*"):
        path.unlink()
    settings = replace(settings, store_url=store_url)
    before = files_of(settings)
    assert (swept(settings), files_of(settings)) == (0, before)
    assert "is missing or empty" in caplog.text
    with closing(open_service(settings).database) as database:
        assert unknown_jobs(settings, database) == [history.id]
        recover(settings, history.id)
        assert unknown_jobs(settings, database) == []
    with idle_server(settings.home, store_url=store_url) as server:
        assert seen(server, history.id) == history.seen


@pytest.mark.parametrize("lose", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_a_vanished_database_stops_the_server_until_it_is_recovered(history, settings, lose):
    lose(settings.database_file)
    for _ in range(2):
        with pytest.raises(StartupError, match=r"is missing or empty.*bnode recover"):
            open_service(settings)
    assert recover(settings, history.id).draws == 20
    assert swept(settings) == 0


@pytest.mark.parametrize("backup", ["queued", "shorter"])
def test_a_job_that_a_restored_database_is_behind_on_catches_up(history, settings, backup):
    before = files_of(settings)
    settings.database_file.write_bytes(history.backups[backup])
    assert (swept(settings), swept(settings), files_of(settings)) == (0, 0, before)
    with idle_server(settings.home) as server:
        assert seen(server, history.id) == history.seen


def test_a_job_that_was_running_at_the_backup_goes_on_from_its_files(history, settings):
    shards = {name for name in files_of(settings) if "/draws/" in name}
    settings.database_file.write_bytes(history.backups["queued"])
    with closing(open_service(settings).database) as database, database.writing() as session:
        job = jobs.find(session, history.id)
        jobs.start(session, job, "cpu", "a machine that has gone")
        jobs.lose_worker(session, job, "was lost", max_retries=1)
        jobs.start(session, job, "cpu", "a machine that has gone")
    assert swept(settings) == 0
    worker = [COMMAND[0], "-P", "-m", "bnode.service.worker", history.id, "2"]
    log = subprocess.run(
        worker, env=os.environ | settings.environment(), stderr=subprocess.PIPE, text=True
    ).stderr
    assert f"Going on from step {EXTENDED_STEPS}" in log
    assert {name for name in files_of(settings) if "/draws/" in name} == shards
    with idle_server(settings.home) as server:
        assert seen(server, history.id)["job"] == history.seen["job"]
        assert seen(server, history.id)["download"] == history.seen["download"]


def test_a_killed_workers_job_comes_back_as_far_as_its_checkpoint_vouches(history, settings):
    files = settings.store.within(job_files(history.id))
    saved = JobFile.read(files)
    at_the_start = JobFile(saved.row, []).changed(state="running", attempt=1, checkpoint=None)
    at_the_start.write(files)
    files.write("checkpoint-99-2.safetensors", b"cut short")
    settings.database_file.write_bytes(history.backups["empty"])
    job = recover(settings, history.id)
    assert (job.state, job.checkpoint) == ("cancelled", saved.row["checkpoint"])
    with closing(open_service(settings).database) as database, database.reading() as session:
        assert JobFile.of(session, job).shards == saved.shards


def test_a_folder_with_no_job_file_gets_one_from_its_database(history, settings):
    files = settings.store.within(job_files(history.id))
    files.delete([JOB_FILE])
    swept(settings)
    settings.database_file.write_bytes(history.backups["empty"])
    recover(settings, history.id)
    with idle_server(settings.home) as server:
        assert seen(server, history.id) == history.seen


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (None, "--spec FILE"),
        ({"run": JOB["run"] | {"seed": 4}}, "run.seed was 3"),
        ({"run": JOB["run"] | {"thin": 4}}, "hold 20 draws.*keeps 10 draws"),
        ({"model": {"layers": JOB["model"]["layers"][1:]}}, "2 chains of .* parameters"),
        ({"model": "none"}, "The spec is refused"),
    ],
)
def test_without_a_job_file_a_missing_or_wrong_spec_is_refused(history, settings, change, words):
    settings.store.within(job_files(history.id)).delete([JOB_FILE])
    settings.database_file.write_bytes(history.backups["empty"])
    with pytest.raises(RecoveryError, match=words):
        recover(settings, history.id, change and JOB | change)


def test_without_a_job_file_the_log_gives_the_sampler(history, settings):
    settings.store.within(job_files(history.id)).delete([JOB_FILE])
    settings.database_file.write_bytes(history.backups["empty"])
    job = recover(settings, history.id, JOB | {"sampler": {"type": "sghmc"}})
    assert (job.state, job.draws) == ("queued", 20)
    assert job.spec == history.seen["job"]["spec"]


@pytest.mark.parametrize("content", [b"{", b"[]", json.dumps({"format_version": 99}).encode()])
def test_a_job_file_that_cannot_be_read_costs_no_file(history, settings, content):
    settings.store.within(job_files(history.id)).write(JOB_FILE, content)
    before = files_of(settings)
    settings.database_file.write_bytes(history.backups["shorter"])
    assert (swept(settings), files_of(settings)) == (0, before)
    settings.database_file.write_bytes(history.backups["empty"])
    with pytest.raises(RecoveryError, match=JOB_FILE):
        recover(settings, history.id)


EARLIER_DYNAMICS_JOB = writing.DYNAMICS_JOB | {
    "data": {"dataset": "tanks", "series": "tank", "inputs": ["feed"], "validation": 0.3},
    "model": {
        "states": {"level": {"rate": "feed - k * level + leak(level)"}},
        "parameters": {"k": {"type": "lognormal"}},
        "networks": {"leak": {"hidden": [2]}},
    },
}


def test_the_folders_of_an_earlier_release_come_back_with_their_specs(tmp_path):
    with tarfile.open(Path(writing.__file__).with_name("dynamics.tar.xz")) as packed:
        packed.extractall(tmp_path, filter="data")
    expected = json.loads((tmp_path / "expected.json").read_text())
    network, dynamics = expected["finished"], expected["dynamics"]["id"]
    settings = Settings.from_environment(tmp_path / "home")
    for path in settings.home.glob("bnode*"):
        path.unlink()
    assert swept(settings) == 0
    with pytest.raises(RecoveryError, match=r"add sampler\.step_size"):
        recover(settings, network, writing.JOB)
    recover(settings, network, merge(writing.JOB, {"sampler": {"step_size": 0.01}}))
    recover(settings, dynamics, EARLIER_DYNAMICS_JOB)
    with LiveServer(settings.home, CUDA_VISIBLE_DEVICES="") as server:
        for job_id, name in ((network, "posterior"), (dynamics, "dynamics")):
            job = server.client.wait(job_id, timeout=240)
            assert job["state"] == "succeeded", job["error"]
            old = tmp_path / f"{name}.safetensors"
            new = server.client.download(job_id, tmp_path / job_id)
            assert draws(new.read_bytes()) == draws(old.read_bytes())
        prior = server.client.job(network)["spec"]["prior"]
        assert (prior["scale"], prior["fan_in"]) == (1, False)
    found = writing.probabilities(tmp_path / network), writing.levels(tmp_path / dynamics)
    np.testing.assert_allclose(found[0], expected["probabilities"], rtol=1e-5)
    np.testing.assert_allclose(found[1], expected["dynamics"]["levels"], rtol=1e-5)
