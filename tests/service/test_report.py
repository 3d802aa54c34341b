import subprocess
import sys

import numpy as np
import psutil
import pytest

from bnode.client import ApiError
from bnode.service.database import jobs
from bnode.service.database.tables import State
from bnode.service.routes.monitoring import read_report
from tests.serving import ENDLESS_JOB, SMALL_JOB, until

TABLE_JOB = {
    "model": {"layers": [{"type": "dense", "units": 2}]},
    "sampler": {"type": "sgld", "step_size": 0.5},
    "run": {"steps": 60, "thin": 5, "device": "cpu"},
}


def upload_table(server, folder, name, first, labels, header="a,b,label"):
    second = np.random.default_rng(0).normal(size=len(labels))
    rows = [f"{a},{b},{label}" for a, b, label in zip(first, second, labels, strict=True)]
    (path := folder / f"{name}.csv").write_text("\n".join([header, *rows]))
    return server.client.upload(path)["name"]


def test_a_finished_job_has_its_final_report(server, finished_job):
    report = server.client.report(finished_job["id"])
    assert (report["final"], report["divergences"]) == (True, [])
    assert (report["scope"]["step"], report["scope"]["draws"], report["scored_draws"]) == (
        200,
        10,
        10,
    )
    assert np.sum(report["scores"]["test"]["confusion"]["counts"]) == 360
    mixing = report["diagnostics"]["mixing"]
    assert (mixing["quantities"], mixing["steps"]) == (1000, list(range(110, 201, 10)))
    assert mixing["rhat"]["median"] > 1
    assert report["diagnostics"]["tolerance"]["mean_change"] < 0.01
    assert report["verdict"]["status"] in ("inconclusive", "not_converged")
    assert {"one_chain", "few_draws"} <= {each["code"] for each in report["verdict"]["findings"]}


@pytest.mark.parametrize("ending", ["cancelled", "killed"])
def test_a_running_job_is_scored_by_a_process_that_ends_with_its_worker(server, ending):
    job = server.start_drawing(ENDLESS_JOB)
    worker = psutil.Process(job["worker"]["pid"])
    try:
        (scorer,) = until(worker.children)
        live = until(lambda: (report := server.client.report(job["id"]))["scores"] and report)
        assert scorer.nice() > worker.nice()
        assert scorer.environ()["CUDA_VISIBLE_DEVICES"] == ""
        if ending == "killed":
            # Were the worker's lock shared with the scorer, the job would now run for ever.
            scorer.suspend()
            worker.kill()
            until(lambda: server.client.job(job["id"])["attempt"] == 2, seconds=30)
            scorer.resume()
    finally:
        server.client.cancel(job["id"])
    assert server.client.wait(job["id"])["state"] == "cancelled"
    until(lambda: not scorer.is_running() or scorer.status() == psutil.STATUS_ZOMBIE)

    kept = server.client.report(job["id"])
    assert kept["scope"]["step"] >= live["scope"]["step"] == 5 * live["scope"]["draws"]
    for report in (live, kept):
        assert (report["final"], list(report["scores"])) == (False, ["validation"])
        assert "provisional" in [finding["code"] for finding in report["verdict"]["findings"]]


def test_real_chains_on_a_conjugate_regression_are_called_converged(server, tmp_path):
    first, noise = np.random.default_rng(1).normal(size=(2, 200))
    name = upload_table(server, tmp_path, "line", first, first + noise)
    spec = {
        "data": {"dataset": name, "validation": 0.2, "batch_size": 160, "scale": "none"},
        "model": {"layers": [{"type": "dense", "units": 1}]},
        "likelihood": {"type": "gaussian", "noise": 1},
        "sampler": {"type": "baoa", "step_size": 0.3, "friction": 0.5, "chains": 4},
        "run": {"steps": 560, "burn_in": 48, "thin": 8, "device": "cpu"},
    }
    job_id = server.run(spec)["id"]
    report = server.client.report(job_id)
    assert (report["verdict"]["status"], report["verdict"]["findings"]) == ("converged", [])
    readings = server.client.metrics(job_id, ["kinetic_temperature"], chain=3)["values"]
    at_kept_steps = np.mean(readings["kinetic_temperature"][55::8])
    assert report["diagnostics"]["kinetic_temperature"]["means"][3] == pytest.approx(at_kept_steps)
    shown = server.command("report", job_id).stdout
    assert all(part in shown for part in ("CRPS", "kinetic temperature", "Verdict: converged\n"))


def test_a_second_data_set_is_kept_for_its_job_and_told_from_the_first(server, tmp_path):
    sides = np.resize([-3.0, 3.0], 100) + np.linspace(0, 0.1, 100)
    own = upload_table(server, tmp_path, "two sides", sides, np.resize(["left", "right"], 100))
    other = upload_table(server, tmp_path, "between", np.linspace(-0.1, 0.1, 30), [0] * 30)
    data = {"dataset": own, "batch_size": 20, "out_of_distribution": other}
    job = server.client.submit(TABLE_JOB | {"data": data})
    with pytest.raises(ApiError, match=job["id"]):
        server.client.delete_dataset(other)
    server.client.wait(job["id"])
    scores = server.client.report(job["id"])["scores"]["validation"]
    separation = scores["out_of_distribution"]
    assert (separation["dataset"], separation["examples"]) == ("between", 30)
    assert separation["auroc"].keys() == {"entropy", "mutual_information"}
    assert separation["auroc"]["entropy"] > 0.9
    assert scores["confusion"]["classes"] == ["left", "right"]
    server.client.delete_dataset(other)


def test_a_second_data_set_that_does_not_fit_is_refused(server, tmp_path):
    column, labels = np.linspace(0, 1, 40), [0, 1] * 20
    table = upload_table(server, tmp_path, "a and b", column, labels)
    renamed = upload_table(server, tmp_path, "a and c", column, labels, "a,c,label")
    for job, own, other, message in [
        (SMALL_JOB, "digits", "fashion", "Unknown data set 'fashion'.*'fashion-mnist'"),
        (SMALL_JOB, "digits", "cifar-10", r"is \[3, 32, 32\], but the model takes \[1, 28, 28\]"),
        (TABLE_JOB, table, renamed, "has 'c' where the model takes 'b'"),
        (TABLE_JOB, table, "digits", "of the same kind"),
    ]:
        data = {"dataset": own, "batch_size": 8, "out_of_distribution": other}
        with pytest.raises(ApiError, match=f"data.out_of_distribution: .*{message}"):
            server.client.submit(job | {"data": data})


def test_a_report_of_the_first_stored_format_is_still_served(service, enqueue):
    job_id, scores = enqueue(), {"test": {"examples": 9, "accuracy": 1.0, "nll": 0.1, "ece": 0.1}}
    with service.database.writing() as session:
        job = jobs.find(session, job_id)
        job.state, job.evaluation = State.SUCCEEDED, {"scores": scores, "draws": 5, "thin": 2}
    report = read_report(job)
    assert (report.final, report.scores, report.scored_thin) == (True, scores, 2)
    assert report.verdict is None


def test_the_reports_models_need_no_numerical_library():
    heavy = "{'torch', 'scipy'} & sys.modules.keys()"
    program = f"import sys, bnode.service.routes.monitoring; sys.exit(bool({heavy}))"
    subprocess.run([sys.executable, "-c", program], check=True)
