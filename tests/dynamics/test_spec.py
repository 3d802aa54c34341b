import json

import numpy as np
import pytest

from bnode.spec.document import merge
from bnode.spec.dynamics.presets import DYNAMICS_PRESETS
from bnode.spec.network.resolve import examine
from bnode.spec.presets import apply_preset
from bnode.spec.section import SpecError
from tests.dynamics.jobs import DECAY, DECAY_TABLE, TIMES, csv, normal, prepare, refusal


def with_state(**state):
    return merge(DECAY, {"model": {"states": {"x": state}}})


def with_model(**model):
    return merge(DECAY, {"model": model})


def test_a_table_alone_makes_a_neural_ode_over_its_columns_sampled_by_mclmc_on_the_cpu():
    table = csv(**{"day": TIMES, "prey (kg)": np.sin(TIMES), "exp": TIMES**2, "rain": TIMES % 2})
    resolved, _ = prepare(table, {"data": {"inputs": ["rain"]}})
    spec = resolved.spec
    signed, positive = (spec.model.states[name].rate for name in ("prey_kg", "_exp"))
    assert signed == "field(prey_kg, _exp, rain)[0] - 0.463017 * (prey_kg - 0.0181417)"
    assert positive.startswith("tanh(_exp / 4.92624) * field(prey_kg, _exp, rain)[1] - ")
    assert resolved.parameter_count == 4 * 32 + 33 * 2 + 4
    assert (spec.sampler.type, spec.sampler.substeps, spec.run.device) == ("mclmc", 128, "cpu")
    assert (spec.run.steps, spec.run.burn_in, spec.run.thin) == (375, 250, 1)
    assert (spec.run.until, spec.run.max_seconds, spec.model.solver.rtol) == (
        "converged",
        300,
        1e-4,
    )


def test_nuts_on_a_network_has_shorter_trees_and_fewer_steps():
    spec = prepare(DECAY_TABLE, {"sampler": {"type": "nuts"}})[0].spec
    assert (spec.sampler.mass, spec.sampler.max_depth) == ("diagonal", 8)
    assert (spec.run.steps, spec.run.burn_in, spec.run.thin) == (1000, 500, 1)


def test_a_large_model_gets_a_stochastic_gradient_sampler():
    resolved, _ = prepare(DECAY_TABLE, {"model": {"networks": {"field": {"hidden": [64, 64]}}}})
    assert resolved.spec.sampler.type == "sghmc"


@pytest.mark.parametrize(
    ("data", "keys", "expected"),
    [
        ({}, {"target_acceptance": 0.95}, {"type": "nuts", "chains": 4}),
        ({}, {"chains": 2}, {"type": "nuts", "mass": "dense"}),
        ({"batch_size": 1}, {"step_size": 0.5}, {"type": "sghmc", "chains": 4}),
    ],
)
def test_a_sampler_without_a_type_is_the_default_one(data, keys, expected):
    sampler = prepare(DECAY_TABLE, DECAY | {"data": data, "sampler": keys})[0].spec.sampler
    assert sampler.model_dump().items() >= (keys | expected).items()


@pytest.mark.parametrize(
    "document",
    [{}, DECAY, *({"preset": name, "data": it["data"]} for name, it in DYNAMICS_PRESETS.items())],
)
def test_a_resolved_spec_resolves_to_itself(document):
    spec = prepare(DECAY_TABLE, document)[0].spec
    assert prepare(DECAY_TABLE, json.loads(spec.model_dump_json()))[0].spec == spec


def test_a_networks_scales_follow_the_units_of_the_data_and_of_its_place_in_the_rate():
    def scales(time_unit, unit, rate):
        table = csv(time=TIMES * time_unit, x=np.sin(TIMES) * unit)
        document = {"model": {"states": {"x": {"rate": rate}}, "networks": {"f": {}}}}
        network = prepare(table, document)[0].spec.model.networks["f"]
        return np.array([*network.input_mean, *network.input_scale, *network.output_scale])

    expected = scales(1, 1, "f(x)") * [1e-6, 1e-6, 1e-6 / 1000 / 4]
    np.testing.assert_allclose(scales(1000, 1e-6, "4 * f(x)"), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (
            with_state(rate="-kk * x"),
            "model.states.x.rate: At character 2, '-▶kk * x': 'kk' is unk",
        ),
        (with_state(rate="k(1 - x)"), "k is not a function. For a product"),
        (with_state(rate="k * eval(x)"), "there is no function 'eval'"),
        (with_state(rate="k * min(x)"), "write it as min(x, y)"),
        (with_state(rate="k * exp"), "exp is a function"),
        (with_state(rate="-x"), "model.parameters.k: No expression uses this"),
        (with_state(initial="2 * x"), "model.states.x.initial: At character 5"),
        (with_state(initial=[1]), "model.states.x.initial: This should be a valid number"),
        (with_state(noise={"type": "poisson"}), "Counts are whole numbers from 0, unlike"),
        (with_state(noise={"type": "poisson", "scale": 1}), "noise.scale: Poisson noise has none"),
        (with_state(noise={"scale": 0}), "model.states.x.noise.scale: A scale is positive"),
        (with_state(noise={"scale": normal(scale=-1)}), "model.states.x.noise.scale.scale: This"),
        (with_model(states={"y": {"rate": "x"}}), "model.states.y.initial: No column observes"),
        (with_model(states={"t": {"rate": 1}}), "model.states.t: 't' has a meaning of its own"),
        (with_model(states={"a b": {"rate": 1}}), "model.states.a b: A name is"),
        (with_model(parameters={"x": 1}), "model.parameters.x: model.states has this name too"),
        (with_model(parameters={"k": normal(lower=2, upper=1)}), "k.upper: No value is left"),
        (with_model(parameters={"k": {"type": "beta"}}), "model.parameters.k.type: Unknown type"),
        (
            with_model(parameters={"k": {"type": "uniform"}}),
            "model.parameters.k.lower: This is req",
        ),
        (
            with_model(states={"x": {"rate": "k * f(x) + f(x, t)"}}, networks={"f": {}}),
            "elsewhere f has 1 arguments",
        ),
        (
            with_model(states={"x": {"rate": "k * f(x)"}}, networks={"f": {"input_scale": [1, 2]}}),
            "model.networks.f.input_scale: The network has 1 arguments",
        ),
        (
            merge(with_state(initial=5, noise={"scale": 1}), {"model": {"parameters": {"k": 1}}}),
            "model: Nothing is left to infer",
        ),
        (
            DECAY | {"data": {"observe": {"xx": "x"}}},
            "data.observe.xx: There is no such state or quantity. Did",
        ),
        (
            DECAY | {"sampler": {"type": "sghmc"}, "run": {"device": "cuda"}},
            "run.device: On a GPU, a dynamics job samples with mclmc or nuts",
        ),
        (DECAY | {"run": {"epochs": 3}}, "run.epochs: A dynamics job counts steps"),
        (DECAY | {"run": {"steps": 5, "burn_in": 5}}, "run.burn_in: No draw would be kept"),
        (DECAY | {"sampler": {"type": "adam"}}, "sampler.type: Unknown type 'adam'"),
        (DECAY | {"sampler": {"type": "nuts"}, "data": {"batch_size": 1}}, "NUTS needs all"),
        (DECAY | {"sampler": {"chains": 0}}, "sampler.chains: This should be greater"),
        (DECAY | {"sampler": {"step_size": 1}}, "sampler.step_size: The default sampler finds"),
        (with_state(noise="poisson"), "x.noise: This should be a mapping of keys to values, as in"),
        (with_state(noise="poisson"), "as in {type: poisson}"),
        (with_state(noise=0.5), "as in {scale: 0.5}"),
        (with_model(states={"x": "-k*x"}), "as in {rate: '-k*x'}"),
        (DECAY | {"sampler": "nuts"}, "as in {type: nuts}"),
        (with_state(**{"rate": "-k * max(x", "0)": None}), "with a comma in quotes"),
        (DECAY | {"task": "dynamic"}, "task: This should be 'dynamics'"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_a_mistake_is_named_with_its_field(document, message):
    assert message in refusal(DECAY_TABLE, document)


def test_an_observation_that_its_noise_cannot_explain_is_named_with_its_time():
    table = b"date,x\n2024-01-01,3\n2024-01-05,0\n"
    assert "unlike 0 at 2024-01-05" in refusal(table, with_state(noise={"type": "lognormal"}))


@pytest.mark.parametrize("document", [DECAY, {"data": {"dataset": "mine", "variable": "what"}}])
def test_a_dynamics_job_without_its_task_is_told_just_that(document):
    with pytest.raises(SpecError, match=r"^task: Only a dynamics job .* `task: dynamics`\.$"):
        examine(document, describe=None)


def test_a_preset_on_other_data_keeps_its_rates_and_not_the_facts_of_its_own_data():
    own = apply_preset({"preset": "spiral", "data": {"dataset": "simulated/spiral"}})
    other = apply_preset({"preset": "spiral", "data": {"dataset": "mine"}})
    assert (own["model"]["states"]["x"]["initial"], other["data"]) == (2, {"dataset": "mine"})
    assert other["model"]["states"]["x"] == {"rate": own["model"]["states"]["x"]["rate"]}


@pytest.mark.parametrize(
    ("document", "place"),
    [
        ({"max_seconds": 9}, "run.max_seconds"),
        ({"run": {"chains": 2}}, "sampler.chains"),
        ({"data": {"hidden_states": 1}}, "model.hidden_states"),
        ({"model": {"window": 50}}, "data.window"),
    ],
)
def test_a_misplaced_key_is_told_its_section(document, place):
    assert f"Unknown key. Did you mean {place}? The keys here" in refusal(DECAY_TABLE, document)
