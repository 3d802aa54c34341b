"""Values such as timestamps, which float32 cannot tell apart until they are centred."""

import io

import numpy as np
import pandas
import pytest
import torch

from bnode.client.commands.prediction import show_prediction
from bnode.data.splits import load_splits
from bnode.posterior import load
from bnode.spec.dataset import Data
from bnode.tasks.network.build import first_model
from tests.data.uploading import Uploaded, fault, hdf5, npz
from tests.devices import ON_EACH_DEVICE
from tests.training.jobs import Job, small_spec

TABLE = fault("large_offset.csv")
SECONDS, LABELS = pandas.read_csv(io.BytesIO(TABLE)).to_numpy().T
ARRAYS = {"x": SECONDS[:, None], "y": LABELS}
HUNDREDTHS = {"x": (100 * SECONDS[:, None]).round().astype(np.int64), "y": LABELS}
LINE = {"layers": [{"type": "dense", "units": 1}]}
EPOCH = 1.7e9


@pytest.mark.parametrize(
    "content", [TABLE, npz(**ARRAYS), hdf5(**HUNDREDTHS)], ids=["table", "floats", "integers"]
)
def test_the_first_layer_sees_every_value_of_a_feature_with_a_large_offset(content):
    upload, data = Uploaded(content), {"dataset": "mine", "validation": 0}
    spec = small_spec(upload.catalog.describe, data=data, model=LINE)
    splits = load_splits(spec.data, upload.catalog)
    seen = first_model(spec, splits, torch.device("cpu"), 0).network.prepare(
        torch.tensor(splits.train.inputs[:]), None
    )
    assert (seen.dtype, len(seen.unique())) == (torch.float32, 100)
    expected = (SECONDS - SECONDS.mean()) / SECONDS.std()
    assert seen[:, 0].numpy() == pytest.approx(expected, abs=1e-6)


def test_values_near_zero_take_no_more_room_than_float32():
    upload = Uploaded(npz(x=SECONDS[:, None] - EPOCH, y=LABELS))
    assert load_splits(Data(dataset="mine"), upload.catalog).train.inputs.dtype == np.float32


@ON_EACH_DEVICE
def test_a_line_far_from_the_origin_is_fitted_and_predicted(tmp_path, device, capsys):
    random = np.random.default_rng(0)
    targets = EPOCH + 2 * (SECONDS - EPOCH) + random.normal(0, 0.5, 100)
    upload = Uploaded(pandas.DataFrame({"s": SECONDS, "y": targets}).to_csv(index=False).encode())
    spec = small_spec(
        upload.catalog.describe,
        data={"dataset": "mine", "batch_size": 90},
        model=LINE,
        likelihood={"type": "gaussian", "noise": 0.5},
        sampler={"step_size": 1e-4},
        run={"steps": 150, "burn_in": 130},
    )
    job = Job(spec, tmp_path, device, splits=load_splits(spec.data, upload.catalog)).run()
    posterior = load(job.download(tmp_path / "posterior"))

    new = EPOCH + np.array([[5.0], [30.0]])
    (tmp_path / "new.csv").write_text("s\n1700000005\n1700000030\n")
    np.save(tmp_path / "new.npy", new)
    forms = new, new.tolist(), {"s": new[:, 0]}, tmp_path / "new.csv", tmp_path / "new.npy"
    means = [posterior.predict(form).mean for form in forms]
    means.append(posterior.model(0)(torch.tensor(new)).detach().numpy())
    centred = np.hstack(means).T - EPOCH
    assert centred == pytest.approx(np.tile([10, 60], (6, 1)), abs=0.5)

    show_prediction(posterior.predict(new).document())
    shown = [float(line.split()[1]) for line in capsys.readouterr().out.splitlines()[1:]]
    assert shown == pytest.approx(means[0][:, 0], rel=0, abs=0.1)
