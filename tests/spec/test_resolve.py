from copy import deepcopy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bnode.spec.dataset import DatasetInfo
from bnode.spec.network.layers import infer_shapes
from bnode.spec.network.resolve import examine
from bnode.spec.presets import PRESETS
from tests.spec.documents import BUILT_IN, REFERENCE, changed, only_mistake, resolved

NETWORK_PRESETS = [name for name, preset in PRESETS.items() if "task" not in preset]


def with_run(**run):
    return changed(REFERENCE, ["run"], run)


def test_the_reference_job_resolves_with_every_default_filled_in():
    spec = resolved(REFERENCE)
    assert spec.run.steps == 5 * (54_000 // 128)
    assert spec.run.burn_in == spec.run.steps // 2
    assert 90 <= len(spec.kept_steps) <= 100
    assert spec.model.layers[8].solver.max_steps == 1000


def test_shapes_are_inferred_through_the_reference_model():
    shapes = infer_shapes(resolved(REFERENCE).model.layers, (1, 28, 28), "layers")
    assert shapes[1:7:2] == [(16, 28, 28), (32, 14, 14), (32, 7, 7)]
    assert shapes[6:] == [(32, 3, 3), (288,), (288,), (288,), (10,)]


def test_a_whole_number_may_be_written_with_a_point():
    assert resolved(with_run(steps=2e4, thin=10.0)) == resolved(with_run(steps=20_000, thin=10))
    assert only_mistake(with_run(steps=2.5)).field == "run.steps"


def test_steps_win_over_epochs():
    assert resolved(with_run(epochs=5, steps=7)).run.steps == 7


@pytest.mark.parametrize(
    ("preset", "examples", "batch_size"),
    [(None, 150, 120), (None, 1000, 128), ("digits-sgld", 50, 40), ("digits-sgld", 1000, 64)],
)
def test_a_batch_size_that_is_left_out_fits_the_training_split(preset, examples, batch_size):
    document = {
        "preset": preset,
        "data": {"dataset": "mine", "validation": 0.2},
        "model": {"layers": [{"type": "dense", "units": 3}]},
        "sampler": {"type": "sghmc"},
        "run": {"epochs": 100},
    }
    info = DatasetInfo(input_shape=(4,), classes=(1, 2, 3), splits={"train": examples})
    spec = examine(document, lambda data, kind: info).spec
    assert spec.data.batch_size == batch_size
    assert spec.run.steps == 100 * (examples * 4 // 5 // batch_size)


def test_no_validation_trains_on_everything():
    spec = resolved(changed(REFERENCE, ["data", "validation"], 0))
    assert spec.run.steps == 5 * (60_000 // 128)


@given(st.integers(1, 60), st.integers(0, 60), st.integers(1, 20))
def test_a_step_is_kept_when_it_is_a_multiple_of_thin_past_burn_in(steps, burn_in, thin):
    document = with_run(steps=steps, burn_in=burn_in, thin=thin)
    expected = [s for s in range(1, steps + 1) if s > burn_in and (s - burn_in) % thin == 0]
    if expected:
        assert list(resolved(document).kept_steps) == expected
    else:
        assert "No draw would be kept" in only_mistake(document).message


@pytest.mark.parametrize("name", [name for name in NETWORK_PRESETS if not name.endswith("-best")])
def test_a_preset_samples_its_model_at_temperature_one(name):
    spec = resolved({"preset": name})
    assert (spec.model == resolved(REFERENCE).model) == name.endswith(
        ("-sgld", "-bayes", "-converged")
    )
    assert spec.sampler.temperature == 1
    assert spec.sampler.caveats() == []


@pytest.mark.parametrize("name", ["mnist-best", "fashion-best"])
def test_a_preset_that_gives_up_the_exact_posterior_says_so(name):
    tempered, augmented = examine({"preset": name}, BUILT_IN.describe).warnings
    assert "tempered" in tempered
    assert "augmented" in augmented


@pytest.mark.parametrize("name", NETWORK_PRESETS)
def test_a_preset_can_be_lengthened_or_cut_short(name):
    one, two = (resolved({"preset": name, "run": {"epochs": n}}).run.steps for n in (1, 2))
    assert two == 2 * one
    least = resolved({"preset": name}).timeline.cycles
    assert resolved({"preset": name, "run": {"steps": least}}).kept_steps[-1] == least


@pytest.mark.parametrize(
    ("run", "burn_in", "thin"),
    [
        ({"steps": 200}, 100, 20),
        ({"steps": 110}, 100, 1),
        ({"steps": 60}, 30, 20),
        ({"steps": 10}, 5, 1),
        ({"steps": 110, "thin": 15}, 55, 15),
    ],
)
def test_a_presets_burn_in_and_thin_give_way_only_in_a_run_too_short_for_them(
    monkeypatch, run, burn_in, thin
):
    monkeypatch.setitem(PRESETS, "long", with_run(epochs=1, burn_in=100, thin=20))
    spec = resolved({"preset": "long", "run": run})
    assert (spec.run.burn_in, spec.run.thin) == (burn_in, thin)


def test_a_thin_written_over_a_preset_is_never_replaced():
    document = {"preset": "digits-sgld", "run": {"steps": 10, "thin": 50}}
    assert only_mistake(document).field == "run.thin"


def test_overrides_merge_into_a_preset_key_by_key_and_leave_it_unchanged():
    before = deepcopy(PRESETS)
    plain = resolved({"preset": "digits-sgld"})
    spec = resolved({"preset": "digits-sgld", "sampler": {"step_size": {"final_fraction": 0.5}}})
    assert spec.sampler.step_size.final_fraction == 0.5
    assert spec.sampler.step_size.initial == plain.sampler.step_size.initial
    assert (spec.data, spec.run) == (plain.data, plain.run)
    assert before == PRESETS


def test_lists_and_mappings_of_another_type_replace_a_presets():
    layers = [{"type": "flatten"}, {"type": "dense", "units": 10}]
    schedule = {"type": "polynomial", "a": 0.1, "b": 1, "gamma": 0.55}
    spec = resolved(
        {"preset": "digits-sgld", "model": {"layers": layers}, "sampler": {"step_size": schedule}}
    )
    assert len(spec.model.layers) == 2
    assert spec.sampler.step_size.model_dump() == schedule


def test_the_legacy_rule_defaults_to_the_scripts_schedule_and_carries_a_warning():
    sampler = resolved({"preset": "mnist-sgld", "sampler": {"type": "sgld_legacy"}}).sampler
    assert (sampler.step_size.a, sampler.step_size.b, sampler.step_size.gamma) == (0.05, 0.5, 0.5)
    (warning,) = sampler.caveats()
    assert "do not come from the posterior" in warning


def test_a_temperature_other_than_one_carries_a_warning():
    (warning,) = resolved(changed(REFERENCE, ["sampler", "temperature"], 0.1)).sampler.caveats()
    assert "temperature is 0.1" in warning
