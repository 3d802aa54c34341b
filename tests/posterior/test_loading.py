import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from scipy.stats import entropy

from bnode.posterior import load
from tests.training.jobs import Job, evaluate, new_chain, small_spec


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return Job(small_spec(run={"steps": 40, "thin": 10}), tmp_path_factory.mktemp("job")).run()


@pytest.fixture
def path(job, tmp_path):
    return job.download(tmp_path / "posterior.safetensors")


@pytest.fixture
def images(job):
    return job.splits.held_out["validation"].inputs[:6]


def rewrite(path, edit=lambda metadata: metadata, convert=lambda tensor: tensor):
    with safe_open(path, framework="numpy") as file:
        metadata = file.metadata()
    tensors = {name: convert(tensor).copy() for name, tensor in load_file(path).items()}
    save_file(tensors, path, edit(metadata))


def test_the_downloaded_draws_reproduce_the_reported_scores(job, path):
    scores = evaluate(job).scores["test"]
    (inputs, labels), posterior = job.splits.held_out["test"], load(path)
    prediction = posterior.predict(inputs)
    assert (posterior.steps, posterior.spec) == ([10, 20, 30, 40], job.spec.model_dump())
    assert (prediction.labels == labels).mean() == scores.accuracy
    assert -np.log(prediction.probabilities[range(360), labels]).mean() == pytest.approx(scores.nll)


def test_a_prediction_averages_probabilities_and_splits_its_entropy(job, path, images):
    (chain, network), each = new_chain(job.spec), []
    for draw in job.flat_draws():
        chain.positions[0].copy_(torch.from_numpy(draw))
        each.append(network(torch.from_numpy(images)).detach().double().softmax(dim=1).numpy())
    prediction, mean = load(path).predict(images), np.mean(each, axis=0)
    assert prediction.probabilities == pytest.approx(mean, abs=1e-5)
    assert prediction.entropy == pytest.approx(entropy(mean, axis=1), abs=1e-5)
    disagreement = entropy(mean, axis=1) - entropy(each, axis=2).mean(axis=0)
    assert prediction.mutual_information == pytest.approx(disagreement, abs=1e-5)


def test_inputs_may_be_lists_without_the_channel_axis(path, images):
    posterior = load(str(path))
    expected = posterior.predict(images).probabilities
    np.testing.assert_array_equal(posterior.predict(images[:, 0].tolist()).probabilities, expected)


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        (np.ones((2, 784)), r"\[examples, 1, 28, 28\]"),
        (np.ones((28, 28)), r"not \[28, 28\]"),
        (np.ones((0, 1, 28, 28)), "at least one"),
        (np.ones((2, 28, 28)) * [[[5]], [[np.nan]]], "Example 1 holds NaN"),
    ],
)
def test_unusable_inputs_are_refused_with_the_cause(path, inputs, words):
    with pytest.raises(ValueError, match=words):
        load(path).predict(inputs)


def test_inputs_that_were_already_scaled_draw_a_warning(path, images):
    with pytest.warns(UserWarning, match="from 0 to 255"):
        load(path).predict(images / 255)


def test_draws_of_the_legacy_rule_warn_whoever_loads_them(tmp_path):
    job = Job(small_spec(sampler={"type": "sgld_legacy"}, run={"steps": 1}), tmp_path).run()
    with pytest.warns(UserWarning, match="sgld_legacy"):
        load(job.download(tmp_path / "legacy"))


def test_a_job_that_insisted_on_the_fused_engine_predicts_on_a_cpu(path, images):
    rewrite(
        path, lambda m: m | {"spec": m["spec"].replace('"engine": "auto"', '"engine": "fused"')}
    )
    assert "fused" in str(load(path).spec)
    assert load(path).predict(images).labels.shape == (6,)


@pytest.mark.parametrize(
    ("selected", "words"),
    [
        ({"parameters": ["layers.2.bias"]}, r"lacks layers\.2\.weight"),
        ({"draws": range(0)}, "no draws"),
    ],
)
def test_a_part_of_a_posterior_loads_but_does_not_predict(job, tmp_path, images, selected, words):
    posterior = load(job.download(tmp_path / "part", **selected))
    with pytest.raises(ValueError, match=words):
        posterior.predict(images)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "not a whole"),
        (lambda path: path.write_bytes(b""), "not a whole"),
        (lambda path: path.write_text('{"status": 401}'), "not a whole"),
        (lambda path: rewrite(path, lambda m: None), "not a bnode posterior"),
        (lambda path: rewrite(path, lambda m: m | {"format_version": "99"}), "newer bnode"),
        (lambda path: rewrite(path, lambda m: {"format": m["format"]}), "damaged"),
        (lambda path: rewrite(path, lambda m: m | {"steps": "[1,"}), "damaged 'steps'"),
        (lambda path: rewrite(path, convert=lambda t: t[:, :2]), r"F32 \[1, 2, "),
        (lambda path: rewrite(path, convert=np.float16), "F16"),
    ],
)
def test_a_wrong_file_is_refused_by_name_with_the_cause(path, damage, words):
    damage(path)
    with pytest.raises(ValueError, match=words) as caught:
        load(path)
    assert path.name in str(caught.value)


def test_a_missing_file_or_a_folder_gives_the_usual_error(tmp_path):
    with pytest.raises(FileNotFoundError):
        load(tmp_path / "missing")
    with pytest.raises(IsADirectoryError):
        load(tmp_path)


def test_exporting_and_resolving_do_not_import_torch():
    modules = "bnode.posterior.export.export, bnode.spec.network.resolve, bnode.data.catalog"
    program = f"import sys, {modules}; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
