import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bnode.spec.network.job import JobSpec
from bnode.spec.section import SpecError
from tests.spec.documents import REFERENCE, REMOVED, changed, only_mistake, resolved

LAYERS = ["model", "layers"]
SOLVER = [*LAYERS, 7, "solver"]


@pytest.mark.parametrize(
    ("path", "value", "field", "words"),
    [
        (["sampler", "stepsize"], 1, "sampler.stepsize", "Did you mean 'step_size'"),
        (["data"], REMOVED, "data", "required"),
        (["sampler", "type"], "hmc", "sampler.type", "sgld"),
        (["sampler", "step_size"], -1, "sampler.step_size", "greater than 0"),
        (["sampler", "step_size"], float("nan"), "sampler.step_size", "finite"),
        (["sampler", "step_size"], {"type": "constant"}, "sampler.step_size.value", "required"),
        (["sampler", "step_size"], {"schedule": "cosine"}, "sampler.step_size.type", "required"),
        (["sampler", "chains"], 65, "sampler.chains", "less than or equal to 64"),
        (["sampler", "sgld"], {}, "sampler.sgld", "Unknown key"),
        (["preset"], "cifar", "preset", "digits-sgld"),
        (["name"], "a\nb", "name", "control characters"),
        (["data"], "mnist", "data", "mapping"),
        (["data", "dataset"], "../mnist", "data.dataset", "fashion-mnist"),
        (["data", "batch_size"], 54_001, "data.batch_size", "54000"),
        (["data", "batch_size"], True, "data.batch_size", "integer"),
        (["data", "validation"], 1e-5, "data.validation", "one for each class"),
        (["sampler", "warm_start"], {}, "sampler.warm_start", "epochs or steps"),
        (["run", "device"], "gpu", "run.device", "cuda:N"),
        (["run", "burn_in"], 10**6, "run.burn_in", "No draw"),
        ([*LAYERS, 0, "type"], "convolution", "model.layers[0].type", "max_pool"),
        ([*LAYERS, 2, "channels"], REMOVED, "model.layers[2].channels", "required"),
        ([*LAYERS, 4, "kernel"], 11, "model.layers[4].kernel", "[32, 7, 7]"),
        ([*LAYERS, 5, "size"], 8, "model.layers[5].size", "[32, 7, 7]"),
        ([*LAYERS, 6], REMOVED, "model.layers[6].field[0]", "flatten"),
        ([*LAYERS, 8, "field", 2, "units"], 100, "model.layers[8].field[2]", "288 units"),
        ([*LAYERS, 8, "field", 1, "units"], 0, "model.layers[8].field[1].units", "1"),
        ([*LAYERS, 7, "time_span"], [1, 1], "model.layers[7].time_span", "must differ"),
        ([*LAYERS, 9], {"type": "max_pool", "size": 2}, "model.layers[9]", "before the flatten"),
        ([*LAYERS, 9, "units"], 9, "model.layers[9]", "10 classes"),
        ([*SOLVER, "method"], "rk4", "model.layers[7].solver.step_size", "give it"),
        ([*SOLVER, "step_size"], 1e-6, "model.layers[7].solver.step_size", "max_steps"),
        ([*SOLVER, "adjoint"], "backsolve", "model.layers[7].solver.adjoint", "dopri5"),
    ],
)
def test_a_mistake_names_its_field_and_a_fix(path, value, field, words):
    mistake = only_mistake(changed(REFERENCE, path, value))
    assert mistake.field == field
    assert words in mistake.message


def test_mistakes_in_different_sections_are_reported_together():
    document = changed(changed(REFERENCE, ["prior", "scale"], 0), ["run", "seed"], -1)
    with pytest.raises(SpecError) as caught:
        resolved(document)
    assert {mistake.field for mistake in caught.value.mistakes} == {"prior.scale", "run.seed"}


def places(node, path=()):
    yield path
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield from places(node[key], (*path, key))


COMPLETE = resolved({"preset": "mnist-sgld"}).model_dump(mode="json") | {"preset": None}
PLACES = list(places(COMPLETE))
KEYS = sorted({part for path in PLACES for part in path if isinstance(part, str)})
NAMES = ["conv", "dense", "ode", "sgld", "sgld_legacy", "cosine", "schedule", "rk4", "digits-sgld"]
WORDS = st.sampled_from(KEYS + NAMES)
AWKWARD = st.sampled_from([10**400, -(10**400), 2**63, 1e308, 5e-324, "\ud800", "\x00", ""])
TEXT = WORDS | st.text(max_size=5) | st.just("\ud800")
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT | AWKWARD,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)


def check_spec_or_spec_error(document):
    try:
        spec = resolved(document)
    except SpecError as error:
        messages = [mistake.field + mistake.message for mistake in error.mistakes]
    else:
        stored = json.loads(spec.model_dump_json())
        assert JobSpec.model_validate(stored) == spec == resolved(stored)
        assert spec.kept_steps
        return
    assert messages
    assert "".join(messages).encode(), "A message must be fit to send as UTF-8."


@given(JSON)
def test_any_json_gives_a_spec_or_a_spec_error(document):
    check_spec_or_spec_error(document)


@settings(max_examples=1000)
@given(st.sampled_from(PLACES), JSON)
def test_any_json_anywhere_in_a_job_gives_a_spec_or_a_spec_error(path, value):
    check_spec_or_spec_error(changed(COMPLETE, path, value))


@settings(max_examples=300)
@given(
    st.sampled_from([path for path in PLACES if 0 < len(path) < 4 and "layers" not in path]), JSON
)
def test_any_json_over_a_preset_gives_a_spec_or_a_spec_error(path, value):
    for key in reversed(path):
        value = {key: value}
    check_spec_or_spec_error({"preset": "digits-sgld"} | value)


@pytest.mark.parametrize(
    "value",
    [10**400, 1e308, 5e-324, "\ud800", {"\ud800": 1}, [], {}],
    ids=lambda value: ascii(value)[:12],
)
def test_an_awkward_value_in_any_place_gives_a_spec_or_a_spec_error(value):
    for path in PLACES:
        check_spec_or_spec_error(changed(COMPLETE, path, value))
