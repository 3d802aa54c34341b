"""The route, on a real server."""

import http.client
import json
import warnings

import numpy as np
import pytest

from bnode import posterior
from bnode.data.splits import load_splits
from bnode.spec.dataset import Data
from tests.data.uploading import picture, saved, zipped
from tests.training.jobs import BUILT_IN

IMAGES = np.random.default_rng(0).integers(256, size=(3, 28, 28), dtype=np.uint8)


def ask(server, job, params=None, **request):
    return server.http.post(f"/v1/jobs/{job['id']}/predict", params=params, **request)


def downloaded(server, job, folder):
    with warnings.catch_warnings(action="ignore"):
        return posterior.load(server.client.download(job["id"], folder / "draws.safetensors"))


def close(found, expected):
    """The test's process and the predictor may sum with different numbers of threads."""
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        if np.asarray(value).dtype.kind == "f":
            np.testing.assert_allclose(found[name], value, rtol=1e-4, atol=1e-6)
        else:
            assert found[name] == value


def test_the_server_predicts_what_its_download_does(server, finished_job, tmp_path):
    chosen = {"start": 1, "thin": 4, "per_draw": True}
    expected = downloaded(server, finished_job, tmp_path).predict(IMAGES, **chosen).document()
    assert np.shape(expected["draw_probabilities"]) == (1, 3, 3, 10)
    close(ask(server, finished_job, chosen, json={"inputs": IMAGES.tolist()}).json(), expected)
    close(
        ask(server, finished_job, chosen, content=saved(lambda f: np.save(f, IMAGES))).json(),
        expected,
    )

    packed = zipped({"b.png": picture(IMAGES[2]), "a.png": picture(IMAGES[1])})
    files = [("file", ("z.png", picture(IMAGES[0]))), ("file", ("more.zip", packed))]
    names = {"names": ["z.png", "more/a.png", "more/b.png"]}
    close(ask(server, finished_job, chosen, files=files).json(), expected | names)
    assert not list((server.home / "uploads" / "scratch").iterdir())


def test_the_jobs_own_data_set_is_split_as_the_job_split_it(server, finished_job, tmp_path):
    answer = ask(
        server, finished_job, {"stop": 1}, json={"dataset": "digits", "split": "validation"}
    ).json()
    inputs = load_splits(Data(**finished_job["spec"]["data"]), BUILT_IN).held_out["validation"][0]
    expected = downloaded(server, finished_job, tmp_path).predict(inputs, stop=1)
    np.testing.assert_allclose(answer["probabilities"], expected.probabilities, atol=1e-5)


def test_a_tables_rows_mean_the_same_as_records_a_file_or_another_upload(server, tmp_path):
    rows = [f"{n % 50}%;{n % 7},5;{['red', 'blue'][n % 2]};{n % 50 + n % 7},25" for n in range(60)]
    (tmp_path / "old.csv").write_text("\n".join(["share;size;colour;price", *rows]))
    (new := tmp_path / "new.csv").write_text("colour;size;share\nblue;1,500;39%\nred;2,250;7%\n")
    names = [server.client.upload(tmp_path / "old.csv", name="prices")["name"]]
    names.append(server.client.upload(new, name="new-prices", options={"decimal": ","})["name"])
    job = server.run(
        {
            "data": {"dataset": "prices", "batch_size": 16},
            "model": {"layers": [{"type": "dense", "units": 1}]},
            "sampler": {"type": "sgld", "step_size": 0.01},
            "run": {"steps": 40, "burn_in": 20, "thin": 5},
        }
    )
    records = [
        {"share": 0.39, "size": 1.5, "colour": "blue"},
        {"share": 0.07, "size": 2.25, "colour": "red"},
    ]
    draws = downloaded(server, job, tmp_path)
    expected = draws.predict(records, level=0.5)
    answers = [
        ask(server, job, {"level": 0.5}, **request).json()
        for request in (
            {"json": {"inputs": records}},
            {"json": {"dataset": "new-prices"}},
            {"files": {"file": ("new.csv", new.read_bytes())}},
        )
    ]
    answers.append(draws.predict(new, level=0.5).document())
    for name in names:
        server.client.delete_dataset(name)
    close(answers[0], expected.document())
    for answer in answers:
        np.testing.assert_allclose(answer["upper"], expected.upper, rtol=1e-5)
    assert answers[-1]["names"] == ["new.csv:2", "new.csv:3"]


def test_inputs_on_another_scale_are_warned_of(server, finished_job):
    answer = ask(server, finished_job, json={"inputs": (IMAGES / 255).tolist()}).json()
    assert answer["warnings"][:-1] == finished_job["warnings"]
    assert "from 0 to 255" in answer["warnings"][-1]


@pytest.mark.parametrize(
    ("sent", "words"),
    [
        ({"content": b"{"}, "not valid JSON"),
        ({"content": b"[" * 100_000}, "not valid JSON"),
        ({"content": picture(IMAGES[0])}, "curl -F"),
        ({"content": saved(lambda file: np.save(file, IMAGES))[:-1]}, "cut short"),
        ({"json": [1]}, "not a JSON object"),
        ({"json": {"times": [1]}}, "not at times"),
        ({"json": {}}, "either inputs or a data set"),
        ({"json": {"inputs": [1], "thin": 2}}, "go in the query"),
        ({"json": {"inputs": [[1, 2], [3]]}}, "array of numbers"),
        ({"json": {"inputs": [10**400]}}, "array of numbers"),
        ({"json": {"inputs": "digits.csv"}}, "array of numbers"),
        ({"json": {"inputs": IMAGES[0].tolist()}}, "single example in a list"),
        ({"json": {"inputs": [IMAGES[0].ravel().tolist() * 2]}}, "Reshape or resize"),
        ({"json": {"inputs": (IMAGES * 1e300).tolist()}}, "infinity"),
        ({"json": {"dataset": "digit"}}, "Did you mean 'digits'"),
        ({"content": json.dumps({"dataset": "\ud800"})}, "dataset"),
        ({"json": {"dataset": "digits", "split": "dev"}}, "choose from train"),
        ({"files": {"file": ("a.png", b"\x89PNG")}}, "a.png is damaged"),
        ({"files": {"image": ("a.png", b"")}}, "beside `file` parts"),
        ({"params": {"device": "cuda"}}, "no device cuda"),
        ({"params": {"level": 95}}, "level"),
        ({"params": {"chain": 1}}, "numbered 0 to 0"),
        ({"params": {"start": 10}}, "selects no draw"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_request_is_refused_with_the_cause(server, finished_job, sent, words):
    response = ask(server, finished_job, **sent)
    assert (response.status_code, words in response.json()["detail"]) == (422, True)


@pytest.mark.parametrize(
    ("examples", "params", "words"),
    [(100_001, {}, "100,000 examples"), (50_000, {"per_draw": True}, "5,000,000 numbers")],
)
def test_too_many_examples_are_refused_unread(server, finished_job, examples, params, words):
    array = saved(lambda file: np.savez_compressed(file, np.zeros((examples, 28, 28), bool)))
    response = ask(server, finished_job, params, files={"file": ("many.npz", array)})
    assert (response.status_code, words in response.json()["detail"]) == (413, True)


@pytest.mark.parametrize("kind", ["application/json", "multipart/form-data; boundary=b"])
def test_too_long_a_body_is_refused_before_it_is_sent(server, finished_job, kind):
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=30)
    headers = {"Authorization": f"Bearer {server.token}", "Content-Type": kind}
    route = f"/v1/jobs/{finished_job['id']}/predict"
    connection.request("POST", route, headers=headers | {"Content-Length": str(1 << 30)})
    assert connection.getresponse().status == 413
    connection.close()
