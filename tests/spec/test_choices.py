"""What a network job gets where its spec is silent."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bnode.spec.dataset import DatasetInfo
from bnode.spec.document import merge
from bnode.spec.network.resolve import examine
from bnode.spec.section import SpecError

DENSE = {"type": "dense", "units": 1}
BLOCK = {"type": "ode", "field": [{"type": "dense", "units": 5}]}


def chosen(document=None, rows=1000, shape=(5,), classes=None, has_gpu=False):
    info = DatasetInfo(input_shape=shape, classes=classes, splits={"train": rows})
    return examine(merge({"data": {"dataset": "some"}}, document or {}), lambda *_: info, has_gpu)


def types(job):
    return [layer.type for layer in job.spec.model.layers]


def test_a_table_gets_a_neural_ode_under_mclmc_that_runs_until_it_converges():
    job = chosen()
    spec = job.spec
    assert "ode" in types(job)
    assert (spec.sampler.type, spec.likelihood.noise, spec.prior.type) == (
        "mclmc",
        "learned",
        "hierarchical",
    )
    assert (spec.run.until, spec.run.max_seconds) == ("converged", 300)
    assert job.choices.keys() == {"model", "likelihood", "prior", "sampler", "run"}
    assert not job.warnings


def test_images_get_convolutions_and_batches():
    job = chosen(rows=50_000, shape=(3, 32, 32), classes=tuple(range(10)))
    assert types(job)[:2] + types(job)[-2:] == ["conv", "max_pool", "ode", "dense"]
    assert (job.spec.sampler.type, job.spec.model.layers[-1].units) == ("sghmc", 10)


def test_a_gpu_gets_more_chains_and_takes_larger_tables_whole():
    assert chosen(has_gpu=True).spec.sampler.chains > chosen().spec.sampler.chains
    assert chosen({"run": {"device": "cpu"}}, has_gpu=True).spec.sampler == chosen().spec.sampler
    samplers = [chosen(rows=100_000, has_gpu=it).spec.sampler.type for it in (False, True)]
    assert samplers == ["sghmc", "mclmc"]


def test_little_time_is_no_reason_for_a_slower_sampler():
    assert chosen({"run": {"max_seconds": 2}}).spec.sampler.type == "mclmc"


def test_what_is_written_is_kept():
    written = {
        "model": {"layers": [DENSE]},
        "sampler": {"chains": 7},
        "run": {"burn_in": 77, "thin": 3},
    }
    spec = chosen(written).spec
    assert (spec.sampler.chains, spec.sampler.substeps, spec.run.burn_in, spec.run.thin) == (
        7,
        1,
        77,
        3,
    )
    assert (spec.likelihood.noise, spec.prior.type) == (None, "normal")
    assert chosen({"run": {"steps": 50}}).spec.run.until is None


@pytest.mark.parametrize("units", [1, 2])
def test_a_learned_noise_has_an_output_of_its_own(units):
    likelihood = {"type": "gaussian", "noise": "learned"}
    job = chosen({"model": {"layers": [DENSE | {"units": units}]}, "likelihood": likelihood})
    assert job.parameter_count == 2 * 6


def test_a_job_that_can_get_nowhere_in_its_time_says_so_at_once():
    job = chosen({"run": {"max_seconds": 5}}, 50_000, (1, 28, 28), tuple(range(10)))
    assert "unlikely to get anywhere in its 5 s" in job.warnings[0]


@given(
    rows=st.integers(20, 10**7),
    shape=st.sampled_from([(1,), (13,), (3000,), (4, 9), (1, 2, 2), (1, 28, 28), (3, 5, 300)]),
    classes=st.sampled_from([None, (0, 1)]),
    has_gpu=st.booleans(),
    sampler=st.sampled_from([None, "mclmc", "nuts", "sghmc", "adam", "ensemble", "laplace"]),
    seconds=st.none() | st.floats(0.01, 1e8),
)
def test_a_chosen_job_resolves_to_itself_on_any_machine(
    rows, shape, classes, has_gpu, sampler, seconds
):
    document = {"sampler": {"type": sampler} if sampler else {}, "run": {"max_seconds": seconds}}
    spec = chosen(document, rows, shape, classes, has_gpu).spec
    assert spec.kept_steps
    assert chosen(spec.model_dump(mode="json"), rows, shape, classes, not has_gpu).spec == spec


@pytest.mark.parametrize(
    ("document", "field", "words"),
    [
        ({"sampler": {"chains": 2000}}, "sampler.chains", "1024"),
        ({"likelihood": {"type": "gaussian", "noise": "learnt"}}, "likelihood.noise", "learned"),
        ({"run": {"until": "done"}}, "run.until", "converged"),
        ({"sampler": {"type": "ensemble"}, "data": {"validation": 0}}, "data.validation", "early"),
        (
            {
                "sampler": {"type": "nuts"},
                "model": {"layers": [{"type": "dropout", "rate": 0.1}, DENSE]},
            },
            "model.layers[0]",
            "no randomness",
        ),
        (
            {
                "sampler": {"type": "mclmc"},
                "model": {"layers": [BLOCK | {"solver": {"method": "dopri5"}}, DENSE]},
            },
            "model.layers[0].solver.method",
            "fixed steps",
        ),
        (
            {
                "sampler": {"type": "laplace", "weights": "all"},
                "model": {"layers": [DENSE | {"units": 2000}, DENSE]},
            },
            "sampler.weights",
            "use last_layer",
        ),
    ],
)
def test_a_mistake_names_its_field(document, field, words):
    with pytest.raises(SpecError) as caught:
        chosen(document)
    assert caught.value.mistakes[0].field == field
    assert words in caught.value.mistakes[0].message


def test_an_ensemble_of_small_networks_gets_a_rate_at_which_they_fit():
    def rate(sampler=None, **dataset):
        document = {"sampler": {"type": "ensemble"} | (sampler or {})}
        return chosen(document, **dataset).spec.sampler.step_size

    assert (rate().type, rate().initial) == ("cosine", 0.01)
    assert rate({"step_size": 0.002}) == 0.002
    assert rate(shape=(1, 28, 28), classes=(0, 1)) == 0.001
