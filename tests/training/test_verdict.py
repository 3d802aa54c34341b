import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.special import softmax

from bnode.data.arrays import Examples
from bnode.posterior.predict.network.forecasts import ClassForecast
from bnode.posterior.report.inputs import ReportInputs
from bnode.posterior.report.network.classes import score_classes
from bnode.posterior.report.network.draws import Subset
from bnode.posterior.report.network.findings import Evidence, judge
from bnode.posterior.report.schema import Diagnostics, Divergence
from bnode.spec.network.estimate import traits_of
from tests.training.conjugate import assessed, white
from tests.training.jobs import LINEAR_MODEL, LOGITS, POOLED, small_spec

CAVEATS = "converged_with_caveats"


def codes(verdict):
    return [finding.code for finding in verdict.findings]


def heated(mean):
    """As noisy as the kinetic temperature of three weights is."""
    readings = mean * np.random.default_rng(0).chisquare(3, size=(4, 256)) / 3
    return ReportInputs(kinetic_temperatures=readings.tolist())


@pytest.mark.parametrize(("chains", "draws"), [(2, 100), (4, 1000), (16, 16)])
def test_exact_draws_from_a_conjugate_posterior_have_converged(tmp_path, chains, draws):
    evaluation = assessed(tmp_path, white(chains, draws), heated(1))
    assert (evaluation.verdict.status, evaluation.verdict.findings) == ("converged", [])
    assert evaluation.scores["test"].draws == chains * evaluation.draws <= 1024


DIVERGENCE = Divergence(chain=1, step=40, back_to=20, cause="not finite")
QUIET = {"type": "cyclical", "initial": 0.1, "cycles": 4, "quiet": True}
RUNS = {
    "one chain": (white(1, 256), {}, "inconclusive", "one_chain"),
    "few draws": (white(4, 9), {}, "inconclusive", "few_draws"),
    "slow": (lfilter([0.87], [1, -0.5], white(), axis=1), {}, "inconclusive", "ess"),
    "drifting": (white(1) + np.linspace(8, 0, 64)[:, None], {}, "not_converged", "log_density"),
    "one point": (np.zeros((4, 64, 3)), {}, "not_converged", "stuck_draws"),
    "far off": (white() + 100, {}, "poor_fit", "worse_than_blind"),
    "too sure": (white(), {"noise": 0.8}, CAVEATS, "overconfident"),
    "too unsure": (white(), {"noise": 0.3}, CAVEATS, "underconfident"),
    "hot": (white(), {"inputs": heated(2)}, "not_converged", "kinetic_temperature"),
    "cool": (white(), {"inputs": heated(0.7)}, CAVEATS, "kinetic_temperature"),
    "tempered": (white(), {"sampler": {"temperature": 0.5}}, CAVEATS, "temperature"),
    "quiet": (white(), {"sampler": {"step_size": QUIET}}, CAVEATS, "quiet_exploration"),
    "frozen": (white(), {"sampler": {"temperature": 0}}, "not_a_posterior", "point_estimate"),
    "adam": (white(1, 1), {"sampler": {"type": "adam"}}, "not_a_posterior", "point_estimate"),
    "legacy": (white(), {"sampler": {"type": "sgld_legacy"}}, "not_a_posterior", "sgld_legacy"),
    "running": (white(), {"final": False}, "inconclusive", "provisional"),
    "diverged": (
        white(),
        {"inputs": ReportInputs(divergences=[DIVERGENCE])},
        CAVEATS,
        "divergences",
    ),
}


@pytest.mark.parametrize(("normals", "job", "status", "code"), RUNS.values(), ids=RUNS)
def test_a_flawed_run_is_not_called_converged(tmp_path, normals, job, status, code):
    verdict = assessed(tmp_path, normals, **job).verdict
    assert verdict.status == status
    assert code in codes(verdict)


def test_chains_that_disagree_but_predict_well_are_told_both(tmp_path):
    verdict = assessed(tmp_path, white() + np.array([-1, 0, 0, 1])[:, None, None]).verdict
    assert (verdict.status, codes(verdict)[0]) == ("not_converged", "rhat")
    assert "has not converged" in verdict.summary
    assert "no clear miscalibration: on 300 validation examples" in verdict.summary


def test_augmentation_and_dropout_are_findings():
    model = {"layers": [*POOLED, {"type": "dropout", "rate": 0.1}, LOGITS]}
    spec = small_spec(model=model, data={"augment": {"shift": 1}})
    places = traits_of(spec.model, (1, 28, 28)).dropout_places
    verdict = judge(Evidence(spec, places, {}, Diagnostics(), [], final=True))
    assert codes(verdict) == ["augmentation", "dropout"]
    assert "model.layers[2]" in verdict.findings[1].advice


@pytest.mark.parametrize(
    ("examples", "sharpening", "expected"),
    [(100, 1, []), (5000, 1, []), (5000, 1.3, ["overconfident"]), (5000, 0.7, ["underconfident"])],
)
def test_an_ece_counts_only_if_chance_does_not_explain_it(examples, sharpening, expected):
    random = np.random.default_rng(0)
    logits = 3 * random.normal(size=(examples, 10))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    forecast = ClassForecast(np.log(softmax(sharpening * logits, axis=1)))
    subset = Subset.of("validation", Examples(logits, labels), None)
    scores, _ = score_classes(lambda _: [forecast], 1, subset, labels, range(10))
    spec, held_out = small_spec(model=LINEAR_MODEL), {"validation": scores}
    assert codes(judge(Evidence(spec, [], held_out, Diagnostics(), [], True))) == expected
    assert examples > 100 or scores.ece > 0.05
