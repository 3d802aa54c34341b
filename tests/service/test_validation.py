"""Checking a job before it runs, and layers that a package adds."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from bnode.client import ApiError
from tests.serving import COMMAND, SMALL_JOB, LiveServer

CUSTOM_LAYER = Path(__file__).parents[2] / "examples" / "custom_layer"


def test_validating_says_what_the_job_then_is(server, finished_job):
    jobs = len(list(server.client.jobs()))
    plan = server.client.validate(SMALL_JOB)
    assert len(list(server.client.jobs())) == jobs
    assert plan["spec"] == finished_job["spec"]
    assert (plan["total_steps"], plan["draws"]) == (finished_job["step"], finished_job["draws"])
    assert plan["layers"][5] == {
        "place": "model.layers[4].field[0]",
        "type": "dense",
        "input_shape": [16],
        "output_shape": [16],
        "parameter_count": 272,
    }
    index = server.http.get(f"/v1/jobs/{finished_job['id']}/samples").json()
    assert plan["parameter_count"] == 40 + 145 * 16 + 272 + 170
    assert index["size_bytes"] < plan["disk_bytes"] < 1.3 * index["size_bytes"]
    environment = server.client.report(finished_job["id"])["environment"]
    assert (environment["seed"], environment["device"]) == (3, "cpu")


def test_draws_that_would_overfill_the_disk_are_warned_of(server):
    run = {"steps": 2 * 10**9, "burn_in": 0, "thin": 1}
    plan = server.client.validate({"preset": "mnist-sgld", "run": run})
    assert plan["parameter_count"] == 99_690
    assert "run.thin" in plan["warnings"][0]


def test_check_needs_no_server_and_names_a_mistake(tmp_path):
    def check(*arguments):
        command = [*COMMAND, "check", "--home", tmp_path, *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    sound = check("mnist-odenet", "--set", "sampler.chains=3").stdout
    assert "208,266" in sound
    assert " in each of 3 chains, about " in sound
    (tmp_path / "job.json").write_text(json.dumps(SMALL_JOB))
    wrong = check(tmp_path / "job.json", "--set", "model.layers.3.units=9")
    assert wrong.returncode == 1
    assert wrong.stderr.startswith("Error: model.layers[4].field[0]: ")


def test_a_package_adds_a_layer_through_an_entry_point(server, tmp_path):
    layers = [{"type": "flatten"}, {"type": "gated", "units": 8}, {"type": "dense", "units": 10}]
    spec = SMALL_JOB | {"model": {"layers": layers}}
    with pytest.raises(ApiError, match=r"Unknown type 'gated'.*install the package"):
        server.client.validate(spec)

    site = tmp_path / "site"
    install = ["pip", "install", "--no-index", "--no-build-isolation", "--target", site]
    subprocess.run([sys.executable, "-m", *install, CUSTOM_LAYER], check=True)
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    with LiveServer(tmp_path / "home", PYTHONPATH=path) as extended:
        with pytest.raises(ApiError, match=r"model\.layers\[0\]: A gated layer needs a flat input"):
            extended.client.validate(spec | {"model": {"layers": layers[1:]}})
        assert extended.client.validate(spec)["parameter_count"] == 16 * 785 + 90
        job = extended.run(spec)
        assert extended.client.report(job["id"])["scores"]["validation"]["accuracy"] > 0.8
        mapped = psutil.Process(extended.process.pid).memory_maps()
        assert not any("libtorch" in region.path for region in mapped)

    environment = os.environ | {"PYTHONPATH": path}
    findings = subprocess.check_output([*COMMAND, "doctor"], env=environment, text=True)
    assert "ok    layers on cpu: 22 types" in findings
    assert "ok    fused layers on cpu" in findings


@pytest.mark.gpu
@pytest.mark.parametrize("preset", ["digits-sgld", "mnist-odenet"])
def test_the_memory_estimate_is_within_a_factor_of_two(tmp_path, preset):
    data = {"dataset": "digits", "batch_size": 256}
    spec = {"preset": preset, "data": data, "run": {"steps": 20, "device": "cuda"}}
    with LiveServer(tmp_path) as server:
        estimate = server.client.validate(spec)["gpu_memory_bytes"]
        peak = max(server.client.metrics(server.run(spec)["id"])["values"]["gpu_peak_bytes"])
    print(f"{preset}: estimated {estimate:,}, measured {peak:,}")
    assert 0.5 < estimate / peak < 2
