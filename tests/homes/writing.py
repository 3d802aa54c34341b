"""Writes a small home with the present code: `python -m tests.homes.writing NAME`.

Add one whenever a stored format changes. Never rewrite or remove an old one.
"""

import hashlib
import json
import shutil
import sqlite3
import sys
import tarfile
import tempfile
import warnings
from contextlib import closing
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from bnode import posterior
from tests.serving import LiveServer

HIDDEN = {"type": "dense", "units": 3, "activation": "tanh"}
BLOCK = {"type": "ode", "field": [HIDDEN], "solver": {"step_size": 1}}
JOB = {
    "name": "pétales",
    "data": {"dataset": "petals", "batch_size": 8, "validation": 0.25},
    "model": {"layers": [HIDDEN, BLOCK, {"type": "dense", "units": 2}]},
    "sampler": {"type": "sghmc", "chains": 2},
    "run": {"steps": 40, "thin": 2, "device": "cpu"},
}
DYNAMICS_JOB = {
    "task": "dynamics",
    "data": {
        "dataset": "tanks",
        "series": "tank",
        "inputs": ["feed"],
        "validation": 0.3,
        "doses": [{"amount": 1, "duration": 0.5, "interval": 1, "repeats": 2}],
    },
    "model": {
        "states": {
            "level": {
                "rate": "feed - outflow + leak(level)",
                "initial": {"type": "normal", "loc": 3, "scale": 2},
            }
        },
        "quantities": {"outflow": "k * level"},
        "parameters": {"k": {"type": "lognormal", "varies": {"type": "lognormal"}}},
        "networks": {"leak": {"hidden": [2]}},
    },
    "sampler": {"type": "nuts", "chains": 2, "max_depth": 4},
    "run": {"steps": 40, "thin": 2},
}
TANKS = """tank,date,level,feed
a,2024-01-01,5.1,0
a,2024-01-02,3.0,1
a,2024-01-04,2.1,
b,2024-02-01,1.1,2
b,2024-02-03,3.2,
b,2024-02-04,3.4,
"""
INPUTS = [{"length": 1.0, "colour": "red"}, {"length": -0.5, "colour": "blue"}]


def stored_state(client, job_id, folder):
    """What must come back unchanged."""
    path = client.download(job_id, folder / f"{job_id}.safetensors")
    draws = load_file(path)
    return {
        "draws": {name: hashlib.sha256(draws[name].tobytes()).hexdigest() for name in draws},
        "losses": client.metrics(job_id, ["loss"], chain=1)["values"]["loss"],
        "nll": client.report(job_id)["scores"]["validation"]["nll"],
        "verdict": client.report(job_id)["verdict"]["status"],
    }


def probabilities(path):
    with warnings.catch_warnings(action="ignore"):
        return posterior.load(path).predict(INPUTS).probabilities


def levels(path):
    with warnings.catch_warnings(action="ignore"):
        return posterior.load(path).predict(["2024-01-03"], series="a").states["level"].mean


def write_home(folder):
    lengths = np.random.default_rng(0).normal(size=40).round(2)
    rows = (
        f"{x},{('red', 'blue')[n % 2]},{('rose', 'iris')[int(x > 0)]}"
        for n, x in enumerate(lengths)
    )
    (folder / "petals.csv").write_text("\n".join(["length,colour,label", *rows]))
    with LiveServer(folder / "home", CUDA_VISIBLE_DEVICES="") as server:
        client = server.client
        client.upload(folder / "petals.csv", name="petals")
        client.create_token("reader", read_only=True)
        finished = client.submit(JOB)["id"]
        client.cancel(client.submit(JOB)["id"])
        assert client.wait(finished)["state"] == "succeeded"
        download = client.download(finished, folder / "posterior.safetensors")
        (folder / "tanks.csv").write_text(TANKS)
        client.upload(folder / "tanks.csv")
        dynamics = server.run(DYNAMICS_JOB)["id"]
        expected = {
            "dynamics": {
                "id": dynamics,
                "stored": stored_state(client, dynamics, folder),
                "levels": levels(
                    client.download(dynamics, folder / "dynamics.safetensors")
                ).tolist(),
            },
            "finished": finished,
            "states": {job["id"]: job["state"] for job in client.jobs()},
            "stored": stored_state(client, finished, folder),
            "probabilities": probabilities(download).tolist(),
        }
    (folder / "expected.json").write_text(json.dumps(expected))
    with closing(
        sqlite3.connect(folder / "home" / "bnode.sqlite", isolation_level=None)
    ) as database:
        database.execute("UPDATE jobs SET worker_host = 'host', pool = 'host' WHERE attempt > 0")
        database.execute("VACUUM")
    shutil.rmtree(folder / "home" / "kernels", ignore_errors=True)
    for private in ("token", "jobs/*/worker.log"):
        for path in (folder / "home").glob(private):
            path.unlink()


def anonymous(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as scratch,
        tarfile.open(Path(__file__).with_name(f"{sys.argv[1]}.tar.xz"), "x:xz") as archive,
    ):
        write_home(Path(scratch))
        for name in ("home", "posterior.safetensors", "dynamics.safetensors", "expected.json"):
            archive.add(Path(scratch) / name, name, filter=anonymous)
