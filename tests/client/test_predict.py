import csv
import io
import json

import numpy as np
import pandas as pd
import pytest

from bnode.client import ClientError
from bnode.client.commands.prediction import show_prediction
from bnode.client.request_bodies import prediction_body
from bnode.posterior import Prediction, load
from examples import uncertainty_plot
from tests.data.uploading import picture
from tests.posterior.linear import MadeUp

IMAGES = np.random.default_rng(0).integers(256, size=(2, 28, 28), dtype=np.uint8)


def test_an_array_a_list_a_folder_and_the_command_agree(server, finished_job, tmp_path):
    (folder := tmp_path / "new").mkdir()
    for name, image in zip(("a.png", "b.png"), IMAGES, strict=True):
        (folder / name).write_bytes(picture(image))
    job_id = finished_job["id"]
    expected = server.client.predict(job_id, IMAGES, thin=5, per_draw=True)
    assert isinstance(expected, Prediction)
    assert expected.draw_probabilities.shape == (1, 2, 2, 10)
    for inputs in (list(IMAGES), folder):
        found = server.client.predict(job_id, inputs, thin=5)
        np.testing.assert_array_equal(found.probabilities, expected.probabilities)
    table = server.command("predict", job_id, folder, "--thin", 5).stdout.splitlines()
    best = f"{expected.probabilities[1].max():.3f}"
    assert table[2].split()[:3] == ["new/b.png", str(expected.labels[1]), best]
    assert server.client.predict(job_id, dataset="digits", stop=1).labels.shape == (360,)


def test_a_download_and_a_table_give_csv_that_a_spreadsheet_does_not_run(server, tmp_path):
    made_up = MadeUp(tmp_path, ("=1+1", "@b", "-é\x1b[2J"), input_names=("a", "b", "c"))
    (table := tmp_path / "=new.csv").write_text("c;a;b\n1,5;39%;2\n-3;0;1\n")
    result = server.command("predict", made_up.path, table, "--csv", "--chain", 1)
    header, *rows = csv.reader(io.StringIO(result.stdout), quoting=csv.QUOTE_NONNUMERIC)
    expected = load(made_up.path).predict([[0.39, 2, 1.5], [0, 1, -3]], chains=[1])
    assert header[5:] == ["p(=1+1)", "p(@b)", "p(-é\\x1b[2J)"]
    np.testing.assert_allclose([row[5:] for row in rows], expected.probabilities, rtol=1e-5)
    assert [(row[0], row[1][0]) for row in rows] == [("'=new.csv:2", "'"), ("'=new.csv:3", "'")]


def test_a_regressions_table_has_columns_for_each_target(tmp_path, capsys):
    prediction = load(MadeUp(tmp_path).path).predict([[1, 2, 3]])
    show_prediction(prediction.document())
    cells = dict(zip(*map(str.split, capsys.readouterr().out.splitlines()), strict=True))
    assert float(cells["upper_1"]) == pytest.approx(prediction.upper[0, 1])


def test_a_frame_travels_by_name_whatever_else_it_holds():
    frame = pd.DataFrame({"x": np.float32([1.5]), "day": pd.to_datetime(["2020-01-02"])})
    with prediction_body(frame, None, None, None) as body:
        assert json.loads(body["content"])["inputs"]["x"] == [1.5]


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({}, "either inputs"),
        ({"inputs": IMAGES, "dataset": "digits"}, "either inputs"),
        ({"inputs": IMAGES, "split": "test"}, "part of a data set"),
        ({"inputs": IMAGES, "options": {"header": 1}}, "give paths"),
        ({"inputs": "missing.png"}, "Cannot read missing"),
    ],
)
def test_a_muddled_call_is_refused(server, asked, words):
    with pytest.raises(ClientError, match=words):
        server.client.predict("any", **asked)


def test_the_example_goes_from_data_to_a_plot(server, tmp_path, monkeypatch):
    monkeypatch.setenv("BNODE_URL", server.url)
    monkeypatch.setenv("BNODE_TOKEN", server.token)
    uncertainty_plot.plt.switch_backend("agg")
    uncertainty_plot.main(steps=100, picture=tmp_path / "plot.png")
    server.client.delete_dataset("gapped-sine")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert len(uncertainty_plot.plt.gca().lines) == 10 + 2
