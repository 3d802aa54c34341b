"""A body that would swell in parsing is refused before it is parsed."""

import json
import tracemalloc
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bnode.data.files import Entry, Reading
from bnode.data.formats.delimited import Delimited
from bnode.data.uploads.limits import LimitError
from bnode.data.uploads.options import Options
from bnode.tasks import json_size
from bnode.tasks.dynamics.prediction import predict_series
from bnode.tasks.json_size import JsonSize, measure_json
from bnode.tasks.network.prediction import read_examples
from bnode.tasks.prediction import BODY_FILE, RefusedError
from tests.service.test_predictor import predictors
from tests.serving import SMALL_JOB

TEXTS = st.text('[]{},:"\\aé\u2c5b')
DOCUMENTS = st.recursive(
    st.none() | st.floats() | TEXTS, lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner)
)
TASK = SimpleNamespace(files=None, per_draw=False, select=lambda _: None)


class Draws(list):
    """All that reading a body needs of a posterior, for a table of 2,000 features."""

    names = tuple(f"x{number}" for number in range(2000))
    manifest = SimpleNamespace(input_shape=(2000,), input_names=names, classes=None, output_size=1)


def counted(node):
    if not isinstance(node, list | dict):
        return JsonSize(compounds=int(isinstance(node, str)))
    inner = [
        counted(each) for each in ([*node, *node.values()] if isinstance(node, dict) else node)
    ]
    return JsonSize(
        values=max(len(node), 1) + sum(each.values for each in inner),
        longest=max(len(node), 1, *(each.longest for each in inner)),
        compounds=1 + sum(each.compounds for each in inner),
    )


@given(DOCUMENTS, st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.sampled_from([1, 7, 999]))
def test_the_counts_are_those_of_the_parsed_document(document, encoding, piece_bytes):
    text = json.dumps(document, ensure_ascii=False).encode(encoding)
    with patch.object(json_size, "PIECE_BYTES", piece_bytes):
        assert measure_json(text) == counted(document)


@given(st.binary() | TEXTS.map(str.encode))
def test_any_bytes_can_be_measured(text):
    size = measure_json(text)
    assert 0 <= size.longest <= size.values <= len(text)


def repeated(member, count):
    return b"[" + (member + b",") * (count - 1) + member + b"]"


def refusal_and_peak_bytes(read, error_type=RefusedError):
    tracemalloc.start()
    try:
        with pytest.raises(error_type) as caught:
            read()
        return caught.value, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        (lambda: repeated(b"[1,2]", 10**7), "100,000 examples"),
        (lambda: b'{"x0":' + repeated(b"1.5", 10**7) + b"}", "100,000 examples"),
        (lambda: repeated(repeated(b"[]", 100), 10**5), "8,000,000 lists"),
        (
            lambda: json.dumps([dict.fromkeys(Draws.names, 1)] + [{}] * 99_999).encode(),
            "input values",
        ),
    ],
    ids=["rows", "a column", "nested lists", "sparse records"],
)
def test_too_many_inputs_are_refused_in_little_memory(tmp_path, inputs, words):
    (tmp_path / BODY_FILE).write_bytes(b'{"inputs":' + inputs() + b"}")
    error, peak_bytes = refusal_and_peak_bytes(lambda: read_examples(TASK, Draws(), tmp_path))
    assert (error.refusal.status, words in error.refusal.message) == (413, True)
    assert peak_bytes < 100e6


def test_an_array_of_too_many_examples_is_not_loaded(tmp_path):
    with (tmp_path / BODY_FILE).open("wb") as file:
        np.save(file, np.zeros((10**7, 2), np.uint8))
    error, peak_bytes = refusal_and_peak_bytes(lambda: read_examples(TASK, Draws(), tmp_path))
    assert (error.refusal.status, peak_bytes < 1e6) == (413, True)


def test_a_forecast_of_too_many_values_is_refused_in_little_memory(tmp_path):
    (tmp_path / BODY_FILE).write_bytes(b'{"times":' + repeated(b"1.5", 10**7) + b"}")
    error, peak_bytes = refusal_and_peak_bytes(lambda: predict_series(TASK, tmp_path))
    assert (error.refusal.status, "10,000 times" in error.refusal.message) == (413, True)
    assert peak_bytes < 100e6


def test_a_table_of_too_many_columns_is_refused_at_its_first_row(tmp_path):
    (path := tmp_path / "wide.csv").write_text(("10," * 200_000 + "\n") * 100)
    reading = Reading(Options(separator=","), tmp_path)
    error, peak_bytes = refusal_and_peak_bytes(
        lambda: Delimited().store([Entry(path.name, path)], reading), LimitError
    )
    assert ("100,000 columns" in str(error), peak_bytes < 100e6) == (True, True)


def test_the_server_refuses_ten_million_rows_and_its_predictor_stays_small(server, finished_job):
    body = b'{"inputs":' + repeated(b"[1,2]", 10**7) + b"}"
    path = f"/v1/jobs/{finished_job['id']}/predict"
    assert server.http.post(path, json={"inputs": []}).status_code == 422
    (predictor,) = predictors(server.process.pid)
    before = peak_resident_bytes(predictor.pid)
    assert server.http.post(path, content=body).status_code == 413
    assert peak_resident_bytes(predictor.pid) - before < 200e6


def peak_resident_bytes(pid):
    return 1024 * int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0])


def test_a_spec_of_too_many_values_is_refused_before_each_is_found_wrong(server):
    spec = SMALL_JOB | {"model": {"layers": [0] * 300_000}}
    response = server.http.post("/v1/jobs/validate", json=spec)
    assert (response.status_code, "120,000 values" in response.json()["detail"]) == (413, True)
