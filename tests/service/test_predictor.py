"""The life of the process that predicts."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from bnode.data.catalog import Catalog
from bnode.posterior.predict.selected import Choice
from bnode.service.prediction import predictor
from bnode.tasks.prediction import BODY_FILE, PredictionRequest, RefusedError, watch_pace
from tests.posterior.linear import MadeUp
from tests.serving import LiveServer, until

ONE_IMAGE = {"inputs": [[[255] * 28] * 28]}


def predictors(pid=None):
    children = psutil.Process(pid).children()
    return [c for c in children if is_alive(c) and predictor.ANSWER in c.cmdline()]


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_it_serves_a_running_job_through_deaths_and_a_restart(tmp_path):
    with LiveServer(tmp_path, CUDA_VISIBLE_DEVICES="") as server, ThreadPoolExecutor() as pool:
        job_id = server.start_drawing()["id"]
        route, pid = f"/v1/jobs/{job_id}/predict?stop=1", server.process.pid
        assert not predictors(pid)
        expected = server.http.post(route, json=ONE_IMAGE).json()["probabilities"]
        (first,) = predictors(pid)
        server.http.post(route, json=ONE_IMAGE).raise_for_status()
        assert predictors(pid) == [first]
        assert not any("torch" in mapped.path for mapped in psutil.Process(pid).memory_maps())
        server.client.cancel(job_id)

        first.suspend()  # As good as a task that never ends.
        with pytest.raises(httpx.ReadTimeout):
            server.http.post(route, json=ONE_IMAGE, timeout=1)
        until(lambda: not is_alive(first))

        waiting = pool.submit(server.http.post, route, json=ONE_IMAGE)
        (second,) = until(lambda: predictors(pid))
        second.kill()
        assert waiting.result().json()["probabilities"] == expected

        (third,) = predictors(pid)
        server.process.kill()
        until(lambda: not is_alive(third))
        server.stop()
        server.start()
        assert server.http.post(route, json=ONE_IMAGE).json()["probabilities"] == expected


def test_it_is_ended_when_it_overruns_and_when_it_idles(tmp_path, monkeypatch):
    monkeypatch.setattr(predictor, "IDLE_SECONDS", 0.1)
    (tmp_path / BODY_FILE).write_text('{"inputs": [[1, 2, 3]]}')
    settings = {"choice": Choice(), "files": None, "level": 0.9, "per_draw": False}
    settings |= {"draws": MadeUp(tmp_path).path, "catalog": Catalog(tmp_path, tmp_path)}

    async def use():
        kept = predictor.Predictor(None)
        with pytest.raises(RefusedError, match=r"stopped after 0\.05 s"):
            await kept.run(PredictionRequest(**settings, seconds=0.05), tmp_path)
        await asyncio.to_thread(until, lambda: not predictors())
        assert (
            '"draws":18'
            in (await kept.run(PredictionRequest(**settings, seconds=None), tmp_path)).read_text()
        )
        assert predictors()
        await asyncio.to_thread(until, lambda: not predictors())
        await kept.close()

    asyncio.run(use())


def test_a_task_whose_pace_is_hopeless_is_given_up_early(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", lambda: 0)
        progress = watch_pace(900, draws=5, advice="ask for less")
        progress(1e-9)
        patch.setattr(time, "monotonic", lambda: 20)
        progress(0.1)
        with pytest.raises(RefusedError, match="about 2,000 s"):
            progress(0.01)
