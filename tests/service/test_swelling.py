"""A body that would swell in parsing is refused before it is parsed."""

import json
import tracemalloc
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bnode.data.formats import delimited
from bnode.data.reading.context import Entry, Reading
from bnode.data.tables.grid import Grid
from bnode.data.uploads.limits import LimitError
from bnode.data.uploads.options import Options
from bnode.service import json_size
from bnode.service.json_size import JsonSize, measure_json
from bnode.service.prediction.series import answer_series
from bnode.service.prediction.task import BODY_FILE, RefusedError
from tests.serving import SMALL_JOB

TEXTS = st.text('[]{},:"\\aé\u2c5b')
DOCUMENTS = st.recursive(
    st.none() | st.floats() | TEXTS, lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner)
)
TASK = SimpleNamespace(files=None, per_draw=False)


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


def test_a_forecast_of_too_many_values_is_refused_in_little_memory(tmp_path):
    (tmp_path / BODY_FILE).write_bytes(b'{"times":' + repeated(b"1.5", 10**7) + b"}")
    error, peak_bytes = refusal_and_peak_bytes(lambda: answer_series(TASK, None, tmp_path, None))
    assert (error.refusal.status, "10,000 times" in error.refusal.message) == (413, True)
    assert peak_bytes < 100e6


def test_a_table_of_too_many_columns_is_refused_at_its_first_row(tmp_path):
    (path := tmp_path / "wide.csv").write_text(("10," * 200_000 + "\n") * 100)
    reading = Reading(Options(separator=","), tmp_path)
    error, peak_bytes = refusal_and_peak_bytes(
        lambda: Grid(delimited._sheet(Entry(path.name, path), reading), reading), LimitError
    )
    assert ("100,000 columns" in str(error), peak_bytes < 100e6) == (True, True)


def test_a_spec_of_too_many_values_is_refused_before_each_is_found_wrong(server):
    spec = SMALL_JOB | {"model": {"layers": [0] * 300_000}}
    response = server.http.post("/v1/jobs/validate", json=spec)
    assert (response.status_code, "120,000 values" in response.json()["detail"]) == (413, True)
