import pytest
from hypothesis import given
from hypothesis import strategies as st

from bnode.spec.timeline import Phase
from tests.spec.documents import REFERENCE, only_mistake, resolved


def job(run, cycles=None, **sampler):
    schedule = {"type": "cyclical", "initial": 0.1} | cycles if cycles else 0.1
    return REFERENCE | {"sampler": {"type": "sghmc", "step_size": schedule} | sampler, "run": run}


@given(st.data(), st.integers(1, 5), st.integers(1, 9), st.floats(0, 0.99), st.integers(1, 6))
def test_cycles_keep_evenly_spaced_steps_of_their_sampling_phases(
    data, cycles, warm, exploring, thin
):
    steps = data.draw(st.integers(warm + cycles, 80))
    burn_in = data.draw(st.integers(warm, steps - 1))
    schedule = {"cycles": cycles, "exploring": exploring, "quiet": True}
    run = {"steps": steps, "burn_in": burn_in, "thin": thin}
    spec = resolved(job(run, schedule, warm_start={"steps": warm}))

    timeline, length = spec.timeline, (steps - warm) // cycles
    phases = {step: timeline.phase(step) for step in range(1, steps + 1)}
    assert all(last >= step and phases[last] == phases[step] for step, (_, last) in phases.items())
    noisy = [step for step, (phase, _) in phases.items() if phase is Phase.NOISY]
    assert len(noisy) == cycles * max(1, round(length * (1 - exploring)))
    kept = [step for step in noisy if step > burn_in and (steps - step) % length % thin == 0]
    assert list(spec.kept_steps) == spec.kept_steps[:] == kept
    assert resolved(spec.model_dump(mode="json")) == spec


def test_by_default_the_first_cycle_is_burn_in_and_about_a_hundred_draws_follow():
    spec = resolved(job({"steps": 2_000_000_000}, {"cycles": 5}))
    assert spec.run.burn_in == 400_000_000
    assert len(spec.kept_steps) == 100


def test_a_warm_start_in_epochs_is_counted_in_steps_and_burnt_in():
    spec = resolved(job({"epochs": 3}, warm_start={"epochs": 1}))
    assert (spec.sampler.warm_start.steps, spec.run.burn_in) == (421, 2 * 421)


@pytest.mark.parametrize(
    ("document", "field", "fix"),
    [
        (job({"steps": 3}, {"cycles": 4}), "sampler.step_size.cycles", "use fewer"),
        (job({"steps": 9}, warm_start={"steps": 9}), "sampler.warm_start", "shorten it"),
        (job({"steps": 9}, warm_start={}), "sampler.warm_start", "give epochs or steps"),
        (job({"steps": 9, "burn_in": 2}, warm_start={"steps": 3}), "run.burn_in", "at least its 3"),
        (job({"steps": 9}, chains=0), "sampler.chains", "greater than or equal to 1"),
        (job({"steps": 9}, friction=0), "sampler.friction", "greater than 0"),
        (job({"steps": 9}, type="sgnht", temperature=0), "sampler.temperature", "use sghmc"),
        (job({"steps": 9}, {"quiet": True}, type="sgnht"), "sampler.step_size.quiet", "use sghmc"),
    ],
)
def test_a_run_that_cannot_be_laid_out_is_refused(document, field, fix):
    mistake = only_mistake(document)
    assert mistake.field == field
    assert fix in mistake.message
