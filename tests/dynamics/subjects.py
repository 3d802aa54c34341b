"""Simulated subjects who each get an intravenous dose, and models of them."""

import numpy as np

from tests.dynamics.jobs import csv, lognormal
from tests.serving import results_of

SAMPLES = np.array([0.5, 1, 2, 4, 7, 10])
DOSE, VOLUME, CLEARANCE, SPREAD, NOISE = 100, 10, 2, 0.4, 0.2
VARIES = {"varies": {"type": "lognormal"}}


def record(count=8, spread=SPREAD, seed=0):
    """A dosing record, and each subject's clearance."""
    generator = np.random.default_rng(seed)
    clearances = CLEARANCE * np.exp(spread * generator.normal(size=count))
    levels = DOSE / VOLUME * np.exp(-np.outer(clearances / VOLUME, SAMPLES))
    seen = levels + generator.normal(0, NOISE, levels.shape)
    table = csv(
        ID=np.repeat(np.arange(count) + 1, len(SAMPLES) + 1),
        TIME=np.tile([0, *SAMPLES], count),
        AMT=np.tile([DOSE, *0 * SAMPLES], count),
        DV=np.pad(seen, ((0, 0), (1, 0))).ravel().round(4),
    )
    return table, clearances


def model(**clearance):
    return {
        "states": {"central": {"rate": "-CL * conc"}},
        "quantities": {"conc": "central / V", "half_life": "log(2) * V / CL"},
        "parameters": {"CL": lognormal(0.5, **clearance), "V": lognormal(2)},
    }


def job(dataset="mine", steps=400, **clearance):
    return {
        "task": "dynamics",
        "data": {"dataset": dataset, "observe": {"conc": "DV"}},
        "model": model(**clearance),
        "sampler": {"chains": 2},
        "run": {"steps": steps},
    }


def study_on(server, folder):
    """Fits a small population on that server. Returns every byte of its draws, and a forecast."""
    (path := folder / "elsewhere.csv").write_bytes(record(3)[0])
    server.client.upload(path)
    found = server.run(job("elsewhere", steps=120, **VARIES))
    assert found["state"] == "succeeded", found["error"]
    assert server.client.report(found["id"])["loo"]["observations"] == 18
    forecast = server.client.forecast(found["id"], [1, 2], series=2).document()
    return results_of(server, found["id"], folder), forecast
