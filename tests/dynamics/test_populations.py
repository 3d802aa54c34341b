"""Parameters that vary between series: their coordinates, their posterior, and forecasts."""

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import curve_fit
from scipy.special import softmax

from bnode.models.dynamics.model import DynamicsModel
from bnode.spec.document import merge
from bnode.spec.section import FieldError
from tests.dynamics import subjects
from tests.dynamics.jobs import (
    SeriesJob,
    assert_gradient_matches,
    csv,
    example,
    lognormal,
    normal,
    prepare,
    refusal,
)
from tests.dynamics.subjects import DOSE, VARIES

TABLE, CLEARANCES = subjects.record()


def test_any_approximation_changes_only_the_coordinates():
    model = {
        "states": {"central": {"rate": "-CL * conc", "dosing": {"fraction": "F"}}},
        "quantities": {"conc": "central / V + offset"},
        "parameters": {
            "CL": lognormal(0.5, **VARIES),
            "F": normal(0.7, varies={"type": "logitnormal", "scale": 0.4}),
            "offset": normal(varies={"type": "normal"}),
            "V": lognormal(2),
        },
        "solver": {"rtol": 1e-11, "atol": 1e-12},
    }
    resolved, found = prepare(subjects.record(2)[0], subjects.job() | {"model": model})
    plain, shaped = (DynamicsModel(resolved.spec, found) for _ in range(2))
    generator, approximation = np.random.default_rng(0), shaped.problem.population.approximation
    approximation[:] = generator.normal(size=approximation.shape)
    roots = approximation[..., :3].copy()
    approximation[..., :3] = roots @ roots.swapaxes(1, 2)
    position = generator.normal(0, 0.3, shaped.layout.size)
    assert_gradient_matches(shaped, position)
    np.testing.assert_allclose(shaped.position(shaped.values(position)), position, atol=1e-9)

    def carried(point):
        return plain.position(shaped.values(point))

    moves = 1e-6 * np.eye(len(position))
    jacobian = [(carried(position + it) - carried(position - it)) / 2e-6 for it in moves]
    expected = plain(carried(position))[0] + np.linalg.slogdet(jacobian)[1]
    assert shaped(position)[0] == pytest.approx(expected, abs=1e-5)


def test_schools_with_much_and_little_data_match_quadrature_and_never_diverge(tmp_path):
    """Constant levels, which have a closed form given the spread. Either plain form is a funnel."""
    generator, counts = np.random.default_rng(0), [200, 200, 200, 1, 1, 1, 1, 1]
    groups = np.repeat(np.arange(8), counts)
    seen = (generator.normal(2, 0.3, 8)[groups] + generator.normal(size=len(groups))).round(3)
    level = normal(0, 5, varies={"type": "normal", "scale": normal(0, 2)})
    state = {"rate": "0", "initial": "level", "noise": {"scale": 1}}
    document = {
        "data": {"series": "school", "start": 0},
        "model": {"states": {"x": state}, "parameters": {"level": level}},
    }
    job = SeriesJob(csv(school=groups, time=1 + 0 * groups, x=seen), document, tmp_path).run()
    means, spreads = np.bincount(groups, seen) / counts, np.linspace(0, 8, 4001)[1:]
    covariances = (25 + np.diag(spread**2 + 1 / np.array(counts)) for spread in spreads)
    heights = [stats.multivariate_normal.logpdf(means, cov=each) for each in covariances]
    weights = softmax(heights + stats.norm.logpdf(spreads, 0, 2))
    drawn = job.draws("level.spread")
    exact = spreads[weights.cumsum().searchsorted([0.05, 0.5, 0.95])]
    np.testing.assert_allclose((drawn[:, None] < exact).mean(axis=0), [0.05, 0.5, 0.95], atol=0.03)
    assert sum(job.report.diagnostics.transitions.diverging) == 0


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    return SeriesJob(TABLE, subjects.job(steps=600, **VARIES), tmp_path_factory.mktemp("fit")).run()


def test_the_draws_and_the_report_have_the_typical_value_the_spread_and_each_series(fitted):
    assert fitted.draws("CL.series").shape == (600, 8)
    own = fitted.draws("CL.series")
    # Six samples say far more of a subject than the population does, so least squares is the peer.
    seen = fitted.measurements.observations
    estimates, covariance = curve_fit(
        lambda _, volume, *own: (
            DOSE / volume * np.exp(-np.take(own, seen.series) / volume * seen.times)
        ),
        seen.times,
        seen.values,
        [subjects.VOLUME, *CLEARANCES],
    )
    errors = np.sqrt(covariance.diagonal())[1:]
    assert (abs(own.mean(axis=0) - estimates[1:]) < 0.4 * errors).all()
    np.testing.assert_allclose(own.std(axis=0), errors, rtol=0.15)
    parameters = fitted.report.parameters
    assert list(parameters)[:6] == [
        "CL",
        "CL.spread",
        "V",
        "conc.noise",
        "half_life",
        "CL.series[1]",
    ]
    half_lives = np.log(2) * fitted.draws("V") / fitted.draws("CL")
    assert parameters["half_life"].mean == pytest.approx(half_lives.mean())
    assert list(fitted.report.trajectories[0].states) == ["conc", "central"]
    assert fitted.report.trajectories[0].dose_times == [0]


def test_a_known_subject_is_forecast_from_its_own_draws(fitted):
    forecast = fitted.predict([3], series=4, per_draw=True, doses=[{"amount": 7}])
    volumes, clearances = fitted.draws("V"), fitted.draws("CL.series")[:, 3]
    exact = 7 / volumes * np.exp(-3 * clearances / volumes)
    np.testing.assert_allclose(forecast.quantities["conc"].draws[:, 0], exact, rtol=1e-5)
    assert forecast.observations["conc"].upper > forecast.quantities["conc"].upper


@pytest.mark.parametrize("question", [{}, {"series": 2, "new": True}], ids=["unnamed", "like one"])
def test_a_new_subject_is_drawn_from_the_population(fitted, question):
    half_lives = fitted.predict([0], per_draw=True, **question).quantities["half_life"].draws[:, 0]
    distances = np.log(np.log(2) * fitted.draws("V") / half_lives / fitted.draws("CL"))
    assert stats.kstest(distances / fitted.draws("CL.spread"), "norm").pvalue > 0.01


def test_a_forecast_may_replace_a_parameter_or_a_spread(fitted):
    forecast = fitted.predict([5], series=1, parameters={"CL": 4, "V": 20})
    band = forecast.quantities["conc"]
    assert [*band.lower, *band.upper] == pytest.approx([DOSE / 20 * np.exp(-1)] * 2, rel=1e-5)
    typical = fitted.predict([0], parameters={"CL.spread": 0}).quantities["half_life"]
    assert typical.mean == pytest.approx(fitted.report.parameters["half_life"].mean)


@pytest.mark.parametrize(
    ("question", "words"),
    [
        ({"parameters": {"Cl": 1}}, "There is no parameter 'Cl'"),
        ({"series": 1, "parameters": {"CL.spread": 1}}, "only to a new series"),
        ({"doses": [{"amount": 1, "state": "gut"}]}, "There is no state 'gut'"),
        ({"doses": [{"amount": 1, "time": -1}]}, "comes before the series starts"),
        ({"doses": [{"amount": 1, "rate": "model"}]}, "model.states.central.dosing.rate"),
        ({"doses": [{"amount": 1, "interval": 1e-9, "repeats": 10**9}]}, "200,000 doses"),
        ({"doses": [{"amount": 1, "repeats": 2}]}, "need the time between them"),
    ],
)
def test_a_bad_question_is_refused(fitted, question, words):
    with pytest.raises(FieldError, match=words):
        fitted.predict([1], **question)


@pytest.mark.parametrize("sampler", ["nuts", "sghmc"])
def test_stopping_changes_no_bit(tmp_path, sampler):
    changes = {"sampler": {"type": sampler, "chains": 1}, "run": {"burn_in": 100}}
    document = merge(subjects.job(steps=130, **VARIES), changes)
    whole, parts = (
        SeriesJob(TABLE, document, tmp_path / "a").run(),
        SeriesJob(TABLE, document, tmp_path / "b"),
    )
    for parts.stop_after in (20, 101, np.inf):
        parts.run()
    np.testing.assert_array_equal(parts.flat_draws(), whole.flat_draws())


def test_a_covariates_effect_is_found_and_mixes_although_each_subject_is_well_known(tmp_path):
    weights = (70 * (CLEARANCES / 2) ** (1 / 0.75) * np.exp(0.1 * np.cos(np.arange(8)))).round(1)
    header, *rows = TABLE.decode().splitlines()
    table = "\n".join([f"{header},WT", *(f"{row},{weights[int(row[0]) - 1]}" for row in rows)])
    model = {
        "states": {"central": {"rate": "-CL * (WT / 70)^power * conc"}},
        "parameters": {"power": normal()},
    }
    document = merge(
        subjects.job(steps=800, **VARIES), {"data": {"inputs": ["WT"]}, "model": model}
    )
    power = SeriesJob(table.encode(), document, tmp_path).run().report.parameters["power"]
    assert abs(power.mean - 0.75) < 3 * power.sd < 0.6
    assert power.ess_bulk > 200


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"parameters": {"V": normal(upper=-1, **VARIES)}}, "V: This has to be above 0"),
        ({"parameters": {"V": lognormal(varies={"type": "gamma"})}}, "V.varies.type"),
        ({"parameters": {"V": lognormal(varies={"type": "normal", "scale": 0})}}, "is positive"),
        (
            {"states": {"central": {"initial": normal(**VARIES)}}},
            "Only a prior in model.parameters",
        ),
    ],
)
def test_a_variation_that_cannot_be_is_refused(changes, words):
    assert words in refusal(TABLE, merge(subjects.job(), {"model": changes}))


def test_theophylline_agrees_with_nlmixr2_on_default_settings(test_data, tmp_path):
    table = (test_data / "pk" / "theo_sd.csv").read_bytes()
    report = SeriesJob(table, example("theophylline.yaml"), tmp_path).run().report
    for name, (low, high) in {"ka": (1.07, 2.31), "CL": (2.34, 3.26), "V": (28.8, 34.4)}.items():
        assert low < report.parameters[name].q50 < high
    assert report.parameters["conc.noise"].q50 == pytest.approx(0.693, abs=0.03)
    assert report.verdict.status == "converged"


def test_both_layouts_of_warfarin_give_one_density(test_data):
    densities = []
    for name, observe in (("warfarin", {}), ("warfarin_nonmem_format", {"conc": 1, "effect": 2})):
        table = (test_data / "pk" / f"{name}.csv").read_bytes()
        resolved, found = prepare(table, example("warfarin.yaml", data={"observe": observe}))
        assert (len(found.series), len(found.observations.values), found.notes) == (32, 483, ())
        model = DynamicsModel(resolved.spec, found)
        densities.append(model(model.init(np.random.default_rng(0)))[0])
    assert densities[0] == pytest.approx(densities[1])
    assert np.isfinite(densities[0])
