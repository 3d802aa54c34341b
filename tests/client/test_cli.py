import json
import os
import signal
import subprocess
from functools import partial
from importlib import metadata

import pytest
from safetensors.numpy import load_file

from tests.serving import COMMAND, SMALL_JOB


@pytest.fixture
def spec_file(tmp_path):
    path = tmp_path / "job.json"
    path.write_text(json.dumps(SMALL_JOB))
    return path


def start_run(folder, *arguments):
    command = [*COMMAND, "run", "--home", folder / "home", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    # If a shell started the tests in the background, Ctrl-C is ignored, and children inherit that.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen(command, cwd=folder, env=environment, preexec_fn=heed, **pipes)


def test_it_names_its_version():
    output = subprocess.check_output([*COMMAND, "--version"], text=True)
    assert output == f"bnode {metadata.version('bnode')}\n"


def test_run_needs_no_server_and_saves_the_draws(tmp_path, spec_file):
    process = start_run(tmp_path, spec_file, "--set", "run.thin=25", "-o", "draws.safetensors")
    output, progress = process.communicate()
    assert process.returncode == 0, progress
    assert "step 200/200" in progress
    assert "validation accuracy" in output
    assert load_file(tmp_path / "draws.safetensors")["layers.0.bias"].shape == (1, 4, 4)


@pytest.mark.parametrize(
    ("output", "fix"), [("draws.csv", ".npz or .nc"), ("absent/draws.nc", "another --output")]
)
def test_run_refuses_a_bad_output_before_it_starts(tmp_path, spec_file, output, fix):
    process = start_run(tmp_path, spec_file, "-o", output)
    assert fix in process.communicate()[1]
    assert (process.returncode, list(tmp_path.iterdir())) == (1, [spec_file])


def test_interrupting_run_cancels_its_job_and_saves_the_draws_so_far(tmp_path, spec_file):
    process = start_run(tmp_path, spec_file, "--set", "run={steps: 3000, burn_in: 0}")
    assert any(line.startswith("step") for line in process.stderr)
    process.send_signal(signal.SIGINT)
    _, errors = process.communicate()
    assert process.returncode == 1
    assert "cancelled at step" in errors
    (saved,) = tmp_path.glob("*.safetensors")
    assert 30 <= load_file(saved)["layers.0.bias"].shape[1] < 300


def test_a_job_is_submitted_listed_and_cancelled(server, spec_file):
    name = "[bold]a[/i] :smile: é"
    job_id = server.command("submit", spec_file, "--set", f"name='{name}'").stdout.strip()
    assert "ended as cancelled" in server.command("cancel", job_id).stdout
    assert name in server.command("jobs", "--limit", 1).stdout
    listed = json.loads(server.command("jobs", "--state", "cancelled", "--json").stdout)
    assert (listed[0]["id"], listed[0]["name"]) == (job_id, name)
    watched = server.command("watch", job_id)
    assert watched.returncode == 1
    assert name in watched.stderr


def test_watch_prints_the_scores_and_download_saves_a_selection(server, finished_job, tmp_path):
    job_id = finished_job["id"]
    accuracy = server.client.report(job_id)["scores"]["test"]["accuracy"]
    assert f"{accuracy:.2%}" in server.command("watch", job_id).stdout
    server.command("download", job_id, "--thin", 5, "--parameter", "layers.0.bias", cwd=tmp_path)
    ((name, array),) = load_file(tmp_path / f"{job_id}.safetensors").items()
    assert (name, array.shape) == ("layers.0.bias", (1, 2, 4))


def test_a_mistake_is_one_message_and_no_traceback(server):
    result = server.command("submit", "digits-sgld", "--set", "run.epoch=3")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("Error: run.epoch: Unknown key. Did you mean 'epochs'?")
    assert result.stderr.count("\n") == 1
