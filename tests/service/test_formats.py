import base64
import hashlib
import io
import json
import zipfile
from itertools import pairwise

import arviz
import numpy as np
import pytest
import xarray

from bnode.service.database import metrics
from bnode.service.database.tables import MetricChunk
from tests.serving import ENDLESS_JOB, LiveServer
from tests.written_job import ARRAYS, MANIFEST, METRICS, THIN, written_job

SELECTION = {"chain": "2,0", "start": 3, "stop": 45, "thin": 4}
CHAINS, DRAWS = [0, 2], np.arange(3, 45, 4)

OF_THE_DIGITS = {"options": {}, "whole_pixels": True}


@pytest.fixture
def job(server):
    with written_job(server) as written:
        written.warn("The temperature is not 1: é")
        yield written


def fetched(server, job, folder, **query):
    (path := folder / "draws.nc").write_bytes(
        server.http.get(f"{job.path}/samples.nc", params=query).raise_for_status().content
    )
    return path


def test_numpy_opens_a_selection_with_its_metadata(server, job):
    content = server.http.get(f"{job.path}/samples.npz", params=SELECTION).content
    assert zipfile.ZipFile(io.BytesIO(content)).testzip() is None
    arrays = dict(np.load(io.BytesIO(content), allow_pickle=False))
    metadata = json.loads(arrays.pop("__metadata__").item())
    assert arrays.keys() == ARRAYS.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(array, ARRAYS[name][CHAINS][:, DRAWS], strict=True)
    assert metadata == {
        "format": "bnode-posterior",
        "format_version": 5,
        "spec": server.client.job(job.id)["spec"],
        "manifest": MANIFEST.model_dump(mode="json") | {"precedent": OF_THE_DIGITS},
        "chains": CHAINS,
        "steps": (THIN * (DRAWS + 1)).tolist(),
        "warnings": ["The temperature is not 1: é"],
    }


def test_xarray_opens_a_selection_with_its_metrics_and_metadata(server, job, tmp_path):
    with xarray.open_datatree(fetched(server, job, tmp_path, **SELECTION)) as tree:
        posterior, statistics = tree["posterior"], tree["sample_stats"]
        assert posterior.data_vars.keys() == ARRAYS.keys()
        for name, array in ARRAYS.items():
            assert posterior[name].dims[:2] == ("chain", "draw")
            np.testing.assert_array_equal(
                posterior[name].data, array[CHAINS][:, DRAWS], strict=True
            )
        for group in (posterior, statistics):
            assert (list(group["chain"]), list(group["draw"])) == (CHAINS, list(DRAWS))
        steps = THIN * (DRAWS + 1)
        np.testing.assert_array_equal(statistics["step"], [steps, steps])
        for name, rows in METRICS.items():
            np.testing.assert_array_equal(statistics[name], rows[CHAINS][:, steps - 1])
        for described in (tree.attrs, posterior.attrs):
            assert (described["format"], described["format_version"]) == ("bnode-posterior", "5")
            assert json.loads(described["spec"]) == server.client.job(job.id)["spec"]
            assert json.loads(described["manifest"])["classes"] == ["é", "猫"]
            assert json.loads(described["warnings"]) == ["The temperature is not 1: é"]


def test_arviz_summarises_the_chains(server, job, tmp_path):
    path = fetched(server, job, tmp_path, parameters="layers.0.bias,scale")
    summary = arviz.summary(arviz.from_netcdf(path), round_to="none")
    assert list(summary.index) == ["layers.0.bias[0]", "layers.0.bias[1]", "scale"]
    assert summary["mean"]["scale"] == pytest.approx(ARRAYS["scale"][:, :50].mean(), abs=1e-6)
    assert summary["r_hat"].between(0.95, 1.05).all()


def test_a_running_jobs_file_has_every_kept_steps_metrics(server, tmp_path):
    job = server.start_drawing(ENDLESS_JOB | {"sampler": ENDLESS_JOB["sampler"] | {"chains": 2}})
    try:
        saved = arviz.from_netcdf(server.client.download(job["id"], tmp_path / "draws.nc"))
    finally:
        server.client.cancel(job["id"])
        server.client.wait(job["id"])
    table = server.client.metrics_frame(job["id"]).set_index(["chain", "step"])
    assert list(saved.posterior["chain"]) == [0, 1]
    for chain in (0, 1):
        kept = table.loc[chain].loc[saved.sample_stats["step"][chain].data]
        for name in ("loss", "step_size"):
            np.testing.assert_array_equal(saved.sample_stats[name][chain], kept[name])


def test_the_etag_follows_metrics_that_are_written_again(server, job):
    etag = server.http.head(f"{job.path}/samples.nc").headers["ETag"]
    with job.row() as (session, _):
        metrics.write(session, job.id, THIN, {"loss": np.zeros((1, 1))})
    assert server.http.head(f"{job.path}/samples.nc").headers["ETag"] != etag


def test_metrics_that_died_with_the_worker_are_nan(server, job, tmp_path):
    with job.row() as (session, row):
        session.query(MetricChunk).filter_by(job_id=job.id, first_step=2049).delete()
        row.step = 2048
    with xarray.open_dataset(fetched(server, job, tmp_path), group="sample_stats") as statistics:
        np.testing.assert_array_equal(statistics["loss"].isnull(), statistics["step"] > 2048)


@pytest.mark.parametrize("suffix", ["safetensors", "npz", "nc"])
def test_ranges_in_any_order_make_the_file_that_the_digest_describes(server, job, suffix):
    path = f"{job.path}/samples.{suffix}?stop=50"
    head = server.http.head(path).headers
    assert "Repr-Digest" not in head
    job.store(10)
    size, pinned = int(head["Content-Length"]), {"If-Range": head["ETag"]}
    cuts = np.random.default_rng(0).integers(1, size, 10).tolist()
    edges = sorted({0, *cuts, *range(size - 4000, size, 397), size})
    parts = [
        server.http.get(path, headers=pinned | {"Range": f"bytes={start}-{stop - 1}"}).content
        for start, stop in reversed(list(pairwise(edges)))
    ]
    whole = server.http.get(path, headers={"Want-Repr-Digest": "sha-512=3, sha-256=10"})
    assert b"".join(reversed(parts)) == whole.content
    digest = base64.b64encode(hashlib.sha256(whole.content).digest()).decode()
    assert whole.headers["Repr-Digest"] == f"sha-256=:{digest}:"
    assert server.http.head(path.removesuffix("?stop=50")).headers["ETag"] != head["ETag"]


def test_a_netcdf_file_is_the_same_from_another_server(server, job):
    path = f"{job.path}/samples.nc"
    first = server.http.get(path)
    with LiveServer(server.home, CUDA_VISIBLE_DEVICES="") as other:
        second = other.http.get(path)
    assert (second.headers["ETag"], second.content) == (first.headers["ETag"], first.content)
