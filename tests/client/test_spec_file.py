import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bnode.client import ClientError
from bnode.client.spec_file import read_spec

TEXT = "name: étude  # a comment\nsampler: {step_size: 1e-3}\n"
DOCUMENT = {"name": "étude", "sampler": {"step_size": 0.001}}
MERGED_TWICE_OVER = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40)
)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("specs") / "job.yaml"

    def read(content, *overrides):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_spec(str(path), overrides)

    return read


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        TEXT.replace("\n", "\r\n"),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        json.dumps(DOCUMENT, indent="\t"),
    ],
    ids=["plain", "windows", "marked", "utf-16", "json with tabs"],
)
def test_a_file_reads_the_same_however_it_was_saved(read, content):
    assert read(content) == DOCUMENT


def test_words_and_dates_stay_text_and_aliases_are_copies(read):
    document = read("name: 2027-01-05\nscale: no\na: &block {units: 3}\nb: *block", "a.units=4")
    assert document == {"name": "2027-01-05", "scale": "no", "a": {"units": 4}, "b": {"units": 3}}


def test_an_override_changes_one_key_also_within_a_list(read):
    text = "sampler: {type: sgd, step_size: 1}\nlayers: [{units: 1}, {units: 2}]"
    assert read(text, "sampler.type=sgld", "layers.1.units=5") == {
        "sampler": {"type": "sgld", "step_size": 1},
        "layers": [{"units": 1}, {"units": 5}],
    }
    with pytest.raises(ClientError, match="item 2 of a list"):
        read(text, "layers.2.units=5")


def test_one_layer_of_a_preset_is_overridden_and_its_twin_is_not():
    layers = read_spec("mnist-sgld", ["model.layers.-2.time_input=true"])["model"]["layers"]
    assert ["time_input" in layer for layer in layers[-3:]] == [False, True, False]


def test_a_preset_is_named_and_overridden():
    document = read_spec("mnist-sgld", ["run.epochs=1", "run.device=cuda:1"])
    assert document == {"preset": "mnist-sgld", "run": {"epochs": 1, "device": "cuda:1"}}
    with pytest.raises(ClientError, match="presets digits, digits-sgld"):
        read_spec("mnist-sgdl")
    with pytest.raises(ClientError, match="has no value"):
        read_spec("mnist-sgld", ["run.epochs"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "keys and values"),
        ("name: a\nname: b", "line 2.*duplicate key"),
        ('{"name": "a", "name": "b"}', "duplicate key"),
        ("run:\n\tsteps: 3", "line 2"),
        ("name: !!python/object/apply:print []", "line 1"),
        ("run: &loop [*loop]", "more than 100000 values"),
        pytest.param(MERGED_TWICE_OVER, "fewer aliases", id="merges"),
        pytest.param(f"a: &a {'x' * 2000}\nb: [{'*a,' * 2000}]", "fewer aliases", id="long text"),
        pytest.param("a: " + "[" * 600 + "]" * 600, "nested more than 40", id="deep"),
        ("a: 1\nname: 、".encode("sjis"), "line 2: this is not UTF-8"),
        ("name:\u00a0x\nrun:\n  epochs: 3".encode(), "line 1 has a no-break space"),
        (bytes(range(32)), "is not a text file"),
    ],
)
def test_a_bad_file_is_explained(read, content, cause):
    with pytest.raises(ClientError, match=cause):
        read(content)


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False),
    lambda values: st.lists(values) | st.dictionaries(st.text(), values | st.text()),
    max_leaves=8,
)


@given(st.dictionaries(st.text(), JSON_VALUES, max_size=3), st.booleans())
def test_any_json_object_reads_as_json_would_read_it(read, document, ascii_only):
    assert read(json.dumps(document, ensure_ascii=ascii_only)) == document


@given(st.binary() | st.text("ab1:-[]{},&*!?|>%'\"#\n <=."))
def test_any_content_gives_a_mapping_or_a_clear_error(read, content):
    with contextlib.suppress(ClientError):
        assert isinstance(read(content), dict)
