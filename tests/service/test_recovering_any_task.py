"""The folder of a job whose kind a package offers is recovered like any other. No worker runs."""

import numpy as np
import pytest
from safetensors.numpy import load, save

from bnode.posterior.storage.manifest import DrawLayout
from bnode.posterior.storage.shards import write_shard
from bnode.service.database import jobs
from bnode.service.settings import job_files, shard_files
from bnode.service.storage.job_file import RecoveryError
from bnode.service.storage.recovery import recover_job, unknown_jobs
from tests.serving import idle_server

PACKAGE = """
from bnode.spec.job import BaseSpec, ResolvedJob
from bnode.spec.run_length import resolve_spec
from bnode.tasks.task import Task

class WalkSpec(BaseSpec):
    size: int

class WalkTask(Task):
    spec_type = WalkSpec

    def resolve(self, document, catalog):
        spec = resolve_spec(WalkSpec, document)
        return ResolvedJob(spec=spec, parameter_count=spec.size)
"""
SPEC = {
    "task": "walk",
    "size": 3,
    "sampler": {"type": "sgld", "step_size": 0.1, "chains": 2},
    "run": {"steps": 8, "burn_in": 0, "thin": 2},
}
JOB_ID = "0123456789ab"
LAYOUT = DrawLayout(chains=2, parameters={"place": (3,)})
DRAWS = np.arange(18, dtype=np.float32).reshape(2, 3, 3)


@pytest.fixture(autouse=True)
def _installed_task(tmp_path_factory, monkeypatch):
    site = tmp_path_factory.mktemp("site")
    (record := site / "walk-1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: walk\nVersion: 1\n")
    (record / "entry_points.txt").write_text("[bnode.tasks]\nwalk = walk_task:WalkTask\n")
    (site / "walk_task.py").write_text(PACKAGE)
    monkeypatch.syspath_prepend(site)


def test_its_draws_come_back_with_the_spec_that_fits_them(service):
    store = service.settings.store
    write_shard(store.within(shard_files(JOB_ID)), LAYOUT, 0, [2, 4, 6], DRAWS, 1)
    store.within(job_files(JOB_ID)).write("checkpoint-6-1.safetensors", save({"place": DRAWS}))
    assert unknown_jobs(service.settings, service.database) == [JOB_ID]
    with pytest.raises(RecoveryError, match="2 chains of 3 parameters"):
        recover_job(service, JOB_ID, SPEC | {"size": 4})
    job = recover_job(service, JOB_ID, SPEC)
    assert (job.state, job.step, job.draws, job.spec["task"]) == ("queued", 6, 3, "walk")

    with service.database.writing() as session:
        jobs.find(session, JOB_ID).manifest = LAYOUT.model_dump()  # As its next worker would.
    with idle_server(service.settings.home) as server:
        download = server.http.get(f"/v1/jobs/{JOB_ID}/samples.safetensors").raise_for_status()
    np.testing.assert_array_equal(load(download.content)["place"], DRAWS)
