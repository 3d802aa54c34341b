import numpy as np
import pandas
import pytest

from bnode.data.arrays import Examples, Loaded
from bnode.data.splits import load_splits
from bnode.posterior import load
from bnode.spec.dataset import DatasetInfo
from tests.devices import ON_EACH_DEVICE
from tests.training.jobs import Job, evaluate, small_spec

NOISE = 30.0


class Line:
    """Stands for a catalog with one table: a price that is linear in a size and a colour."""

    def describe(self, data, kind):
        return DatasetInfo(
            input_shape=(3,),
            input_dtype="float32",
            input_names=("size", "colour=blue", "colour=red"),
            classes=None,
            splits={"train": 400, "test": 400},
        )

    def load(self, data, kind):
        random = np.random.default_rng(0)
        size, red = random.uniform(0, 10, 800), random.integers(2, size=800)
        prices = 1e6 + 20 * size + 50 * red + random.normal(0, NOISE, 800)
        inputs = np.stack([size, 1 - red, red], axis=1).astype(np.float32)
        return Loaded(
            Examples(inputs, prices[:, None]),
            {"train": np.arange(400), "test": np.arange(400, 800)},
        )


def fitted(folder, device="cpu"):
    spec = small_spec(
        Line().describe,
        data={"batch_size": 100},
        model={"layers": [{"type": "dense", "units": 1}]},
        sampler={"step_size": 0.01},
        run={"steps": 1500, "burn_in": 500, "thin": 20, "evaluate_every": 500},
    )
    return Job(spec, folder, device, splits=load_splits(spec.data, Line())).run()


@pytest.fixture(scope="module")
def posterior(tmp_path_factory):
    folder = tmp_path_factory.mktemp("regression")
    return load(fitted(folder).download(folder / "posterior"))


@ON_EACH_DEVICE
def test_a_regression_infers_its_noise_and_is_calibrated(tmp_path, device):
    job = fitted(tmp_path, device)
    inputs, prices = job.splits.held_out["test"]
    prediction = load(job.download(tmp_path / "posterior")).predict(inputs)
    assert prediction.deviation.mean() == pytest.approx(NOISE, rel=0.12)
    assert ((prices - prediction.mean) / prediction.deviation).std() == pytest.approx(1, abs=0.15)

    scores = evaluate(job, device).scores["test"]
    assert scores.rmse == pytest.approx(np.sqrt(np.mean((prices - prediction.mean) ** 2)), rel=1e-4)
    assert scores.nll == pytest.approx(np.log(NOISE * np.sqrt(2 * np.pi * np.e)), abs=0.12)
    assert not any("ignoring the inputs" in warning for warning in job.warnings)
    assert job.metrics["validation_rmse"][-1] == pytest.approx(NOISE, rel=0.4)


def test_the_model_is_less_sure_far_from_the_data(posterior):
    with pytest.warns(UserWarning, match="'size' is typically 52.5 here"):
        near, far = posterior.predict([[5, 1, 0], [100, 1, 0]]).model_deviation[:, 0]
    assert near < NOISE / 5 < far


def test_columns_are_taken_by_name_and_text_is_encoded(posterior):
    by_name = posterior.predict({"colour": ["red", "blue"], "note": [0, 0], "size": [2, 3]})
    np.testing.assert_array_equal(by_name.mean, posterior.predict([[2, 0, 1], [3, 1, 0]]).mean)
    with pytest.raises(ValueError, match="Example 1 has the colour 'green'"):
        posterior.predict({"colour": ["red", "green"], "size": [2, 3]})
    with pytest.raises(ValueError, match=r"lack the column 'size'\. Give: size, colour"):
        posterior.predict({"colour": ["red"]})
    with pytest.raises(ValueError, match=r"'size' must hold numbers.*39%"):
        posterior.predict({"colour": ["red"], "size": ["2%"]})
    with pytest.raises(ValueError, match=r"no file prices\.csv"):
        posterior.predict("prices.csv")


def test_rows_may_come_as_a_frame_a_series_or_records(posterior):
    frame = pandas.DataFrame({"size ": [2, 3], "colour": ["red", " blue"]}, index=[7, 4])
    expected = posterior.predict([[2, 0, 1], [3, 1, 0]]).mean
    np.testing.assert_array_equal(posterior.predict(frame).mean, expected)
    np.testing.assert_array_equal(posterior.predict(frame.to_dict("records")).mean, expected)
    np.testing.assert_allclose(posterior.predict(frame.iloc[0]).mean, expected[:1])
