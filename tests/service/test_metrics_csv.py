import numpy as np
import pytest

from tests.written_job import CHAINS, METRICS, STEPS, written_job


@pytest.fixture(scope="module")
def job(server):
    with written_job(server) as written:
        yield written


def test_the_frame_has_every_step_of_every_chain_exactly(server, job):
    frame = server.client.metrics_frame(job.id)
    assert list(frame) == ["chain", "step", *METRICS]
    assert list(frame["chain"]) == list(range(CHAINS)) * STEPS
    assert list(frame["step"][::CHAINS]) == list(range(1, STEPS + 1))
    assert frame["host_rss_bytes"].dtype == np.int64
    for name, rows in METRICS.items():
        np.testing.assert_array_equal(frame[name], rows.T.ravel())


def test_a_selection_is_plain_csv_with_an_empty_cell_for_nan(server, job):
    response = server.http.get(f"{job.path}/metrics.csv?names=loss&chain=1&start=6&stop=8")
    assert response.headers["Content-Type"].startswith("text/csv")
    assert response.text == f"chain,step,loss\n1,6,{METRICS['loss'][1, 5]}\n1,7,\n"
    assert server.http.get(f"{job.path}/metrics.csv?names=loss&start=9999").text.count("\n") == 1


@pytest.mark.parametrize("query", ["chain=3", "names=lost", "points=4", "start=-1"])
def test_a_bad_selection_is_refused(server, job, query):
    response = server.http.get(f"{job.path}/metrics.csv?{query}")
    assert response.json()["errors"][0]["field"] == query.partition("=")[0]


def test_the_command_prints_or_saves_the_table(server, job, tmp_path):
    table = server.http.get(f"{job.path}/metrics.csv?chain=2&names=loss").text
    arguments = "metrics", job.id, "--chain", 2, "--name", "loss"
    assert server.command(*arguments).stdout == table
    server.command(*arguments, "-o", saved := tmp_path / "metrics.csv")
    assert "no metric 'lost'" in server.command(*arguments, "--name", "lost", "-o", saved).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == [table]
