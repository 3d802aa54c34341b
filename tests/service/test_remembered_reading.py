"""New files are read as the training data was, by the server and from a download alike."""

import json

import numpy as np

from tests.data.uploading import picture
from tests.service.test_prediction import downloaded


def test_the_axes_outlive_the_upload_and_image_files_take_the_training_scale(server, tmp_path):
    images = np.random.default_rng(0).integers(256, size=(40, 1, 6, 6), dtype=np.uint8)
    transposed = np.float32(images.swapaxes(2, 3) / 255)
    np.savez(tmp_path / "old.npz", x=transposed, y=np.arange(40) % 2)
    np.save(new := tmp_path / "new.npy", transposed[:3])
    (png := tmp_path / "new.png").write_bytes(picture(images[0, 0]))
    name = server.client.upload(tmp_path / "old.npz", name="sideways", options={"axes": "ncwh"})[
        "name"
    ]
    job = server.run(
        {
            "data": {"dataset": name, "batch_size": 8},
            "model": {"layers": [{"type": "flatten"}, {"type": "dense", "units": 2}]},
            "sampler": {"type": "sgld", "step_size": 0.01},
            "run": {"steps": 8, "burn_in": 4, "thin": 2},
        }
    )
    server.client.delete_dataset(name)
    draws = downloaded(server, job, tmp_path)
    expected = draws.predict(images[:3] / 255).probabilities
    offline = server.command("predict", tmp_path / "draws.safetensors", new, "--json").stdout

    assert np.abs(draws.predict(transposed[:3]).probabilities - expected).max() > 0.01
    for found in (
        draws.predict(new).probabilities,
        server.client.predict(job["id"], new).probabilities,
        json.loads(offline)["probabilities"],
    ):
        np.testing.assert_allclose(found, expected, atol=1e-5)
    np.testing.assert_allclose(draws.predict(png).probabilities, expected[:1], atol=1e-5)
