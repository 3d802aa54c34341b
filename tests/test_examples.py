"""The files in examples/, shortened where need be."""

import subprocess
import sys
import warnings
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from sklearn.datasets import load_diabetes

from bnode import models, posterior
from bnode.client.spec_file import read_spec
from bnode.spec.document import merge
from examples import hdf5_classifier, row_norms, seeded_dropout
from tests.devices import ON_EACH_DEVICE
from tests.serving import ENDLESS_JOB, LiveServer
from tests.training.jobs import Job, small_spec

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def own_server(tmp_path):
    """Unlike the shared one, it sees the GPU."""
    with LiveServer(tmp_path / "home", OMP_NUM_THREADS="2") as server:
        yield server


def example(name, **changes):
    return merge(read_spec(str(EXAMPLES / name)), changes)


def test_the_reference_model_written_out_is_the_presets(server):
    by_hand = server.client.validate(example("mnist.yaml"))
    assert by_hand["layers"] == server.client.validate({"preset": "mnist-sgld"})["layers"]


@ON_EACH_DEVICE
@pytest.mark.filterwarnings("ignore:Dropout is on", "ignore:On the validation split")
def test_the_hdf5_classifier_trains_and_then_samples(own_server, tmp_path, device):
    client = own_server.client
    with h5py.File(path := hdf5_classifier.write_images(tmp_path / "a.h5", 64, 8), "a") as file:
        for name in ("tr_X", "va_X"):  # A third of the side takes a tenth of the time.
            file[name] = file.pop(name)[:, ::3, ::3]
    client.upload(path, name="my-images")
    run = {"steps": 40, "evaluate_every": 20, "device": device}
    spec = example("hdf5_classifier.yaml", data={"batch_size": 4}, run=run)
    trained = hdf5_classifier.fit(client, spec)
    assert (trained["draws"], trained["spec"]["likelihood"]["type"]) == (1, "bernoulli")
    curves = client.metrics(trained["id"])["values"]
    assert curves["validation_accuracy"][-1] == 1
    # A sigmoid applied twice could not bring the loss below 0.5.
    assert curves["validation_loss"][-1] < 0.3

    spec["sampler"] |= {"type": "sgld"}
    sampled = hdf5_classifier.fit(client, merge(spec, {"run": {"steps": 4}}))
    draws = posterior.load(client.download(sampled["id"], tmp_path / "posterior"))
    prediction = draws.predict(np.random.default_rng(0).integers(255, size=(2, 27, 27, 3)))
    assert (len(draws.steps), draws.classes) == (2, (0, 1))
    assert prediction.probabilities.sum(axis=1) == pytest.approx([1, 1])
    assert (prediction.mutual_information > 0).all()


@pytest.mark.gpu
def test_the_hdf5_classifier_learns_at_full_length_with_either_sampler(own_server, tmp_path):
    client = own_server.client
    client.upload(hdf5_classifier.write_images(tmp_path / "a.h5", 800, 200), name="my-images")
    for sampler in ("sgd", "sgld"):
        job = hdf5_classifier.fit(
            client, read_spec(str(EXAMPLES / "hdf5_classifier.yaml"), [f"sampler.type={sampler}"])
        )
        assert client.report(job["id"])["scores"]["validation"]["accuracy"] > 0.95


def test_the_table_regression_beats_the_targets_spread(server, tmp_path):
    table = load_diabetes(as_frame=True).frame
    table.to_csv(tmp_path / "diabetes.csv")
    uploaded = server.client.upload(tmp_path / "diabetes.csv")
    job = server.run(example("table_regression.yaml", run={"steps": 300}))
    server.client.delete_dataset(uploaded["id"])
    assert server.client.report(job["id"])["scores"]["test"]["rmse"] < 0.85 * table.target.std()
    with warnings.catch_warnings(action="ignore"):
        draws = posterior.load(server.client.download(job["id"], tmp_path / "posterior"))
    prediction = draws.predict(table)
    surprise = (table.target - prediction.mean[:, 0]) / prediction.deviation[:, 0]
    assert surprise.std() == pytest.approx(1, abs=0.15)


@ON_EACH_DEVICE
def test_row_norms_have_the_closed_form_gradient_with_no_loop_or_wait(device):
    operations = []
    for rows in (3, 300):
        matrix = torch.randn(rows, 7, generator=torch.Generator().manual_seed(0))
        matrix[1] = 0
        norms = models.build([{"type": "slice_norm", "axis": 1}], matrix.shape)
        on_cpu = row_norms.row_norm_gradient(matrix, norms)
        moved, norms = matrix.to(device), norms.to(device)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            gradient = row_norms.row_norm_gradient(moved, norms)
        names = [event.name for event in profile.events() if event.name.startswith("aten::")]
        assert not {"aten::item", "aten::nonzero", "aten::_local_scalar_dense"} & set(names)
        operations.append(len(names))
        torch.testing.assert_close(gradient.cpu(), on_cpu)
        torch.testing.assert_close(on_cpu, (matrix / matrix.norm(dim=1, keepdim=True)).nan_to_num())
    assert operations[0] == operations[1]
    if device == "cuda":  # A capture fails at any copy to the host.
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            replayed = row_norms.row_norm_gradient(moved, norms)
        graph.replay()
        assert torch.equal(replayed, gradient)


def check_every_step_is_kept_and_every_tenth_scored(server, job):
    assert job["state"] == "succeeded", job["error"]
    assert job["draws"] == job["step"]
    assert "sgld_legacy" in job["warnings"][0]
    series = server.client.metrics(job["id"])
    scored = zip(series["step"], series["values"]["validation_accuracy"], strict=True)
    assert {step for step, score in scored if score is not None} == {
        *range(10, job["step"], 10),
        job["step"],
    }
    return series["values"]


def test_keeping_every_step_on_the_cpu(server):
    job = server.run(example("keep_every_step.yaml", data={"dataset": "digits"}, run={"epochs": 2}))
    check_every_step_is_kept_and_every_tenth_scored(server, job)


@pytest.mark.gpu
def test_keeping_every_step_of_mnist_takes_under_a_gigabyte_of_the_gpu(tmp_path, test_data):
    with LiveServer(tmp_path, BNODE_DATA_DIR=str(test_data)) as server:
        job = server.run(example("keep_every_step.yaml", run={"device": "cuda"}))
        values = check_every_step_is_kept_and_every_tenth_scored(server, job)
        print({name: column[-1] for name, column in values.items()}, max(values["gpu_peak_bytes"]))
    assert job["step"] == 2105
    assert max(values["gpu_peak_bytes"]) <= max(values["gpu_reserved_bytes"]) < 1e9


@ON_EACH_DEVICE
def test_dropout_has_its_rate_and_scale_and_a_new_mask_each_time(device):
    masks, rate = seeded_dropout.draw_masks(device, seed=1), seeded_dropout.RATE
    assert masks.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    dropped, error = (masks == 0).double(), 4 * (rate * (1 - rate) / masks.shape[1]) ** 0.5
    assert dropped.mean(dim=1).tolist() == pytest.approx([rate] * 5, abs=error)
    assert (dropped[1:] * dropped[:-1]).mean(dim=1).tolist() == pytest.approx(
        [rate**2] * 4, abs=error
    )
    assert not torch.equal(masks, seeded_dropout.draw_masks(device, seed=2))


@ON_EACH_DEVICE
def test_dropout_ignores_other_imports_and_the_global_generators(device, monkeypatch):
    if device == "cpu":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    command = [sys.executable, EXAMPLES / "seeded_dropout.py"]
    alone = subprocess.check_output(command, text=True)
    assert f"On {device}, 5 of 5" in alone
    assert subprocess.check_output([*command, "pandas", "sklearn"], text=True) == alone


@ON_EACH_DEVICE
def test_a_job_with_dropout_gives_the_same_draws_whatever_runs_beside_it(tmp_path, device):
    layers = example("hdf5_classifier.yaml")["model"]["layers"]
    spec = small_spec(
        data={"augment": {"shift": 1}},
        model={
            "layers": [
                {"type": "avg_pool", "size": 2},
                *layers[:-1],
                {"type": "dense", "units": 10},
            ]
        },
        run={"steps": 20, "thin": 10, "device": device},
    )
    with LiveServer(tmp_path / "home", OMP_NUM_THREADS=str(torch.get_num_threads())) as server:
        alone = server.client.download(server.run(spec.model_dump())["id"], tmp_path / "alone")
        server.start_drawing(merge(ENDLESS_JOB, {"run": {"device": device}}))
        torch.rand(3, device=device)
        crowded = load_file(
            Job(spec, tmp_path / "draws", device).run().download(tmp_path / "crowded")
        )
    for name, draws in load_file(alone).items():
        np.testing.assert_array_equal(draws, crowded[name])
