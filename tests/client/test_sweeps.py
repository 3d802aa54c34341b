import csv
import json

import numpy as np
import pytest

from bnode.client import ClientError
from bnode.client.spec_file import parse_grid
from bnode.client.sweeps import sweep_specs
from bnode.spec.document import merge
from tests.serving import LINEAR_JOB, idle_server

QUICK = merge(LINEAR_JOB, {"run": {"steps": 40, "burn_in": 20}})
NAME = "=priors é"


@pytest.fixture(scope="module")
def jobs(server, tmp_path_factory):
    (path := tmp_path_factory.mktemp("sweep") / "job.json").write_text(json.dumps(QUICK))
    done = server.command(
        "sweep", path, "--grid", "prior.scale=0.01,1", "--seeds", 2, "--name", NAME
    )
    assert done.stdout == f"{NAME}\n", done.stderr
    return [server.client.wait(job["id"]) for job in server.client.jobs(sweep=NAME)][::-1]


def test_a_grid_takes_lists_and_places_in_a_presets_layers():
    grid = parse_grid(["model.layers.0.kernel=3,[3,5]", "sampler.type = sgld, baoa"])
    specs = list(sweep_specs({"preset": "digits-sgld"}, "s", grid, seeds=None))
    assert specs[3]["name"] == "s model.layers.0.kernel=[3,5] sampler.type=baoa"
    assert specs[3]["model"]["layers"][0]["kernel"] == [3, 5]
    assert specs[0]["model"]["layers"][0]["kernel"] == 3


def test_a_sweep_is_a_named_group_of_every_value_and_seed(jobs):
    found = [(job["spec"]["prior"]["scale"], job["spec"]["run"]["seed"]) for job in jobs]
    assert found == [(0.01, 1), (1, 1), (0.01, 2), (1, 2)]
    assert jobs[1]["name"] == f"{NAME} prior.scale=1 seed=1"


def test_its_table_ranks_by_the_validation_split_in_every_form(server, jobs):
    frame = server.client.compare_frame(NAME)
    nll = {
        job["id"]: server.client.report(job["id"])["scores"]["validation"]["nll"] for job in jobs
    }
    assert frame["validation_nll"].to_dict() == nll
    assert frame.index.tolist() == sorted(nll, key=nll.get)
    assert frame["prior.scale"].tolist() == [1, 1, 0.01, 0.01]

    rows = list(csv.DictReader(server.command("compare", NAME, "--csv").stdout.splitlines()))
    assert [float(row["test_accuracy"]) for row in rows] == frame["test_accuracy"].tolist()
    assert rows[0]["name"].startswith("'=priors")
    best = frame["validation_nll"][:2]
    first = server.command("compare", NAME).stdout.splitlines()[1].split()
    assert first[:4] == ["1", f"{best.mean():.4g}", "±", f"{np.std(best, ddof=1):.2g}"]


def test_jobs_by_id_show_what_differs_and_need_the_same_examples(server, jobs):
    ids = [job["id"] for job in jobs[:2]]
    assert server.client.comparison(ids).settings == ["prior.scale", "run.seed"]
    assert f"job {ids[1]} has the lowest NLL" in server.command("compare", *ids).stdout
    other = server.run(merge(QUICK, {"data": {"split_seed": 1}}))
    with pytest.raises(ClientError, match="different observations"):
        server.client.compare([ids[0], other["id"]])


def test_a_sweep_that_is_refused_leaves_no_job_and_one_that_waits_has_a_table(tmp_path):
    with idle_server(tmp_path, max_queued_jobs=3) as idle:
        for grid, words in (
            ({"prior.scale": [1, -1]}, "prior.scale=-1"),
            ({"prior.scale": range(1, 5)}, "full"),
        ):
            with pytest.raises(ClientError, match=f"Nothing was queued.*{words}"):
                idle.client.sweep(QUICK, grid)
            assert not list(idle.client.jobs())
        idle.client.sweep(QUICK, seeds=2, name="s")
        with pytest.raises(ClientError, match="named 's' already"):
            idle.client.sweep(QUICK, seeds=1, name="s")
        with pytest.warns(UserWarning, match="Fewer than two"):
            assert [row["state"] for row in idle.client.compare("s")] == ["queued"] * 2
