"""What an earlier release stored opens, whole, in this one."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.homes.writing import levels, probabilities, stored_state
from tests.serving import LiveServer

HOMES = sorted(Path(__file__).parent.glob("*.tar.xz"))


def test_there_is_a_home_to_open():
    assert HOMES


@pytest.mark.parametrize("archive", HOMES, ids=lambda path: path.name)
def test_its_jobs_draws_data_tokens_and_download_open_and_its_checkpoint_goes_on(archive, tmp_path):
    with tarfile.open(archive) as packed:
        packed.extractall(tmp_path, filter="data")
    expected, old = (
        json.loads((tmp_path / "expected.json").read_text()),
        tmp_path / "posterior.safetensors",
    )
    np.testing.assert_allclose(probabilities(old), expected["probabilities"], rtol=1e-5)

    dynamics = expected.get("dynamics")
    if dynamics:
        np.testing.assert_allclose(
            levels(tmp_path / "dynamics.safetensors"), dynamics["levels"], 1e-5
        )

    with LiveServer(tmp_path / "home", CUDA_VISIBLE_DEVICES="") as server:
        client, job_id = server.client, expected["finished"]
        assert {job["id"]: job["state"] for job in client.jobs()} == expected["states"]
        assert stored_state(client, job_id, tmp_path) == expected["stored"]
        assert [token["name"] for token in client.tokens()] == ["reader"]
        assert_goes_on(client, job_id, old)
        if dynamics:
            assert stored_state(client, dynamics["id"], tmp_path) == dynamics["stored"]
            assert_goes_on(client, dynamics["id"], tmp_path / "dynamics.safetensors")


def assert_goes_on(client, job_id, old):
    client.resume(job_id, steps=44)
    job = client.wait(job_id, timeout=240)
    assert (job["state"], job["draws"]) == ("succeeded", 12), job["error"]
    assert "Going on from step 40" in client.logs(job_id)
    extended = load_file(client.download(job_id, old.with_suffix("")))
    for name, draws in load_file(old).items():
        np.testing.assert_array_equal(extended[name][:, :10], draws)
