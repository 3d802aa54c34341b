import numpy as np
import pytest

from bnode.client import ApiError

CPU_METRICS = "loss step_size grad_norm nfe rejected_steps step_seconds host_rss_bytes"


def test_every_step_has_its_row_of_metrics(server, finished_job):
    series = server.client.metrics(finished_job["id"])
    assert series.keys() == {"step", "values"}
    assert series["step"] == list(range(1, 201))
    assert series["values"].keys() == set(CPU_METRICS.split())
    assert {len(column) for column in series["values"].values()} == {200}
    assert all(type(value) is int for value in series["values"]["host_rss_bytes"])
    assert np.mean(series["values"]["loss"][-20:]) < np.mean(series["values"]["loss"][:20]) / 2


def test_metrics_are_selected_by_name_and_step_and_thinned(server, finished_job):
    loss = server.client.metrics(finished_job["id"])["values"]["loss"]
    path = f"/v1/jobs/{finished_job['id']}/metrics"
    part = server.http.get(f"{path}?names=loss,nfe&chain=0&start=11&stop=51&points=4").json()
    assert part["step"] == [20, 30, 40, 50]
    assert list(part["values"]) == ["loss", "nfe"]
    buckets = np.reshape(loss[10:50], (4, 10))
    assert part["values"]["loss"] == pytest.approx(buckets.mean(axis=1))
    assert part["low"]["loss"] == buckets.min(axis=1).tolist()
    assert part["high"]["loss"] == buckets.max(axis=1).tolist()
    assert server.http.get(f"{path}?names=loss&start=500").json()["values"] == {"loss": []}
    assert server.http.get(f"{path}?chain=1").status_code == 422


def test_an_unknown_metric_is_refused_with_the_known_ones(server, finished_job):
    with pytest.raises(ApiError, match=r"no metric 'gpu_peak_bytes'.*host_rss_bytes"):
        server.client.metrics(finished_job["id"], ["gpu_peak_bytes"])


def test_events_tell_the_whole_story_and_resume(server, finished_job):
    events = list(server.client.events(finished_job["id"]))
    states = [event.data["state"] for event in events if event.kind == "state"]
    assert states == ["queued", "running", "succeeded"]
    (progress,) = [event.data for event in events if event.kind == "progress"]
    assert (progress["step"], progress["draws"]) == (200, 10)
    assert progress["metrics"].keys() == set(CPU_METRICS.split())
    for seen, event in enumerate(events, start=1):
        assert list(server.client.events(finished_job["id"], after=event.id)) == events[seen:]


def test_the_stored_size_of_draws_grows_at_each_kept_step(server, finished_job):
    index = server.http.get(f"/v1/jobs/{finished_job['id']}/samples").json()
    series = server.client.metrics(finished_job["id"], ["draw_bytes", "loss"])
    sizes = series["values"]["draw_bytes"]
    assert (np.flatnonzero(np.diff([0, *sizes])) + 1).tolist() == index["steps"]
    assert sizes[-1] == index["size_bytes"]
