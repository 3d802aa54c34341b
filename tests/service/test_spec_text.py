"""A spec as text and back, and the observations that it names."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bnode.spec.presets import PRESETS
from bnode.spec.text import as_yaml, parse_text
from tests.recorded_job import RecordedJob
from tests.serving import SMALL_JOB, idle_server

WORDS = st.text("ab1.e-:#,[ \n'é") | st.sampled_from(["no", "null", "1e-3", "2027-01-05", "<<"])
LEAVES = st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | WORDS
VALUES = st.recursive(LEAVES, lambda it: st.lists(it) | st.dictionaries(WORDS, it), max_leaves=8)


@pytest.fixture(scope="module")
def idle(tmp_path_factory):
    with idle_server(tmp_path_factory.mktemp("home")) as server:
        yield server


def read(server, text):
    return server.http.post("/v1/specs/read", json={"text": text})


@given(st.dictionaries(WORDS, VALUES, max_size=3))
def test_yaml_gives_back_the_document_that_was_written(document):
    assert parse_text(as_yaml(document), "It") == document


def test_every_preset_comes_back_with_its_keys_in_order(idle):
    for preset in PRESETS.values():
        text = idle.http.post("/v1/specs/write", json=preset).json()["text"]
        assert list(read(idle, text).json()["document"].items()) == list(preset.items())


def test_each_key_and_each_mistake_has_its_line(idle):
    lines = read(idle, "# Mine\nmodel:\n  layers:\n    - {type: a}\n    - type: b\n").json()[
        "lines"
    ]
    assert (lines["model"], lines["model.layers[1].type"]) == (2, 5)
    assert read(idle, "a: 1\nb: [\nc: }").json()["line"] == 3


@pytest.mark.parametrize("text", ["a: .nan", '{"a": NaN}', '"\\ud800"', "[" * 50 + "]" * 50])
def test_what_json_cannot_hold_is_refused(idle, text):
    assert read(idle, text).status_code == 422


def test_a_jobs_observations_are_only_those_that_it_ran_on(idle, tmp_path):
    (path := tmp_path / "two.csv").write_text("id,t,x\na,0,1\na,1,2\nb,2,5\nb,3,\nb,6,4\n")
    idle.client.upload(path)
    spec = {"task": "dynamics", "data": {"dataset": "two", "series": "id"}}
    second = idle.http.post("/v1/observations?series=1", json=spec).json()
    assert (second["names"], second["start"], second["span"]) == (["a", "b"], 2, 4)
    assert second["observed"]["x"]["observed_values"] == [5, 4]
    assert idle.http.post("/v1/observations?series=2", json=spec).status_code == 422
    assert idle.http.post("/v1/observations", json=SMALL_JOB).status_code == 422

    job = RecordedJob(idle, base=spec)
    route = f"/v1/jobs/{job.id}/observations?series=1"
    assert idle.http.get(route).json() == second
    with job.row() as (_, row):
        row.environment = {"dataset_sha256": "another"}
    assert idle.http.get(route).status_code == 409
    job.finish("cancelled")
    idle.client.delete_dataset("two")
    assert idle.http.get(route).status_code == 409
