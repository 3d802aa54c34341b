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
from tests import toy_task
from tests.serving import idle_server

SPEC = {
    "task": "coins",
    "heads": [1, 2, 3],
    "tosses": 5,
    "sampler": {"type": "nuts", "chains": 2},
    "run": {"steps": 8, "burn_in": 0, "thin": 2},
}
JOB_ID = "0123456789ab"
LAYOUT = DrawLayout(chains=2, parameters={"bias": (3,)})
DRAWS = np.arange(18, dtype=np.float32).reshape(2, 3, 3)


@pytest.fixture(autouse=True)
def _installed_task(tmp_path_factory, monkeypatch):
    monkeypatch.syspath_prepend(toy_task.install(tmp_path_factory.mktemp("site")))


def test_its_draws_come_back_with_the_spec_that_fits_them(service):
    store = service.settings.store
    write_shard(store.within(shard_files(JOB_ID)), LAYOUT, 0, [2, 4, 6], DRAWS, 1)
    store.within(job_files(JOB_ID)).write("checkpoint-6-1.safetensors", save({"bias": DRAWS}))
    assert unknown_jobs(service.settings, service.database) == [JOB_ID]
    with pytest.raises(RecoveryError, match="2 chains of 3 parameters"):
        recover_job(service, JOB_ID, SPEC | {"heads": [1, 2, 3, 4]})
    job = recover_job(service, JOB_ID, SPEC)
    assert (job.state, job.step, job.draws, job.spec["task"]) == ("queued", 6, 3, "coins")

    with service.database.writing() as session:
        jobs.find(session, JOB_ID).manifest = LAYOUT.model_dump()  # As its next worker would.
    with idle_server(service.settings.home) as server:
        download = server.http.get(f"/v1/jobs/{JOB_ID}/samples.safetensors").raise_for_status()
    np.testing.assert_array_equal(load(download.content)["bias"], DRAWS)
