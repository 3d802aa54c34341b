import base64
import io

import numpy as np
import pytest
from PIL import Image

from bnode.data.arrays import DataError
from bnode.data.catalog import Catalog
from bnode.data.splits import load_splits
from bnode.service.thumbnails import as_png, draw_thumbnails
from bnode.spec.dataset import Data


def pixels(png):
    return np.asarray(Image.open(io.BytesIO(png)))


def test_the_images_are_the_examples_that_the_report_means(server, finished_job, tmp_path):
    unsure = server.client.report(finished_job["id"])["scores"]["validation"]["least_certain"]
    indices = [example["index"] for example in unsure]
    query = {"split": "validation", "indices": indices}
    items = server.http.get(f"/v1/jobs/{finished_job['id']}/images", params=query).json()["items"]
    splits = load_splits(Data(**finished_job["spec"]["data"]), Catalog(tmp_path, tmp_path))
    inputs, labels = splits.held_out["validation"].take(np.array(indices))
    assert labels.tolist() == [example["label"] for example in unsure]
    assert [item["index"] for item in items] == indices
    assert np.array_equal([pixels(base64.b64decode(item["png"])) for item in items], inputs[:, 0])


def test_an_index_beyond_the_split_and_a_replaced_data_set_are_named(
    server, finished_job, tmp_path
):
    query = {"split": "test", "indices": [360]}
    refusal = server.http.get(f"/v1/jobs/{finished_job['id']}/images", params=query)
    assert (refusal.status_code, "has 360 examples" in refusal.json()["detail"]) == (409, True)
    catalog, spec = Catalog(tmp_path, tmp_path), finished_job["spec"]
    with pytest.raises(DataError, match="no longer the one"):
        draw_thumbnails(catalog, spec, "another", (0, 1), **query)


def test_a_large_colour_image_is_shrunk_and_scaled_to_the_training_range():
    example = np.broadcast_to(np.float32([-1, 1, 5])[:, None, None], (3, 256, 512))
    picture = pixels(as_png(example, -1, 1))
    assert (picture.shape, picture[0, 0].tolist()) == ((64, 128, 3), [0, 255, 255])
