"""Quantities that are known to more digits than float32 has."""

import numpy as np
import pytest
from safetensors.numpy import load_file

from bnode import posterior
from bnode.posterior.export.export import Export, as_safetensors
from bnode.posterior.export.npz import as_npz
from bnode.posterior.export.selection import Selection
from bnode.posterior.storage.shards import write_shard
from tests.dynamics.jobs import DECAY, DECAY_TABLE, TIMES, SeriesJob, csv, normal, prepare

OFFSET = 1_234_567_890.0
NOISE = np.random.default_rng(0).normal(0, 0.1, len(TIMES))


def settling(offset):
    """A table and a job for a state that settles from 5 above `offset` to `offset`."""
    model = {
        "states": {"x": {"rate": "-k * (x - level)", "noise": {"scale": 0.1}}},
        "parameters": {"k": normal(lower=0), "level": normal(offset, 1)},
    }
    return csv(time=TIMES, x=offset + 5 * np.exp(-0.6 * TIMES) + NOISE), {"model": model}


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    return [
        SeriesJob(*settling(each), tmp_path_factory.mktemp("job")).run() for each in (0, OFFSET)
    ]


def test_an_offset_moves_the_posterior_and_changes_nothing_else(jobs):
    near, far = (job.report for job in jobs)
    assert far.verdict.status == "converged"
    for name, shift in (("k", 0), ("level", OFFSET), ("x.initial", OFFSET)):
        expected, found = near.parameters[name], far.parameters[name]
        assert found.mean - shift == pytest.approx(expected.mean, abs=0.15 * expected.sd)
        assert found.sd == pytest.approx(expected.sd, rel=0.1)
    charts = [np.array(report.trajectories[0].states["x"].state) for report in (near, far)]
    np.testing.assert_allclose(charts[1] - OFFSET, charts[0], atol=0.03)


def test_downloads_keep_every_digit(jobs, tmp_path):
    job = jobs[1]
    everything = Selection(range(4), range(job.stored.count), list(job.stored.manifest.parameters))
    for name, layout, read in (("a", as_safetensors, load_file), ("b", as_npz, np.load)):
        export = Export(job.stored, everything, job.spec.model_dump(), [], layout)
        (tmp_path / name).write_bytes(b"".join(export.read(0, export.size_bytes)))
        np.testing.assert_array_equal(read(tmp_path / name)["level"].ravel(), job.draws("level"))
    band = posterior.load(tmp_path / "a").predict([20], thin=10).states["x"]
    expected = jobs[0].predict([20], level=0.95).states["x"]
    ends = np.array([band.lower, band.upper]) - OFFSET
    np.testing.assert_allclose(ends, [expected.lower, expected.upper], atol=0.03)


def test_a_network_sees_such_a_state_centred_and_scaled():
    near, far = (prepare(settling(each)[0], {})[0].spec.model.networks for each in (0, OFFSET))
    near, far = near["field"], far["field"]
    assert far.input_mean[0] - OFFSET == pytest.approx(near.input_mean[0], abs=0.01)
    assert far.input_scale == pytest.approx(near.input_scale, rel=1e-4)


def test_a_job_that_has_draws_in_float32_goes_on_in_float32(tmp_path):
    document = DECAY | {"sampler": {"chains": 1}, "run": {"steps": 160, "burn_in": 20}}
    whole = SeriesJob(DECAY_TABLE, document, tmp_path / "a").run()
    parts = SeriesJob(DECAY_TABLE, document, tmp_path / "b", 30).run()
    assert 0 < parts.stored.count < whole.stored.count
    single = parts.stored.manifest.model_copy(update={"precision": "float32"})
    steps, draws = parts.stored.steps(), parts.flat_draws()[None]
    parts.shards, parts.stop_after = [write_shard(parts.store, single, 0, steps, draws)], np.inf
    np.testing.assert_array_equal(parts.run().flat_draws(), whole.flat_draws().astype(np.float32))
