"""Trains hdf5_classifier.yaml on a running server with SGD, then samples its posterior with SGLD.

With no file, it makes one: images of noise with a warm or a cold disc.
"""

import argparse
import tempfile
from pathlib import Path

import h5py
import numpy as np
from ruamel.yaml import YAML

from bnode.client import Client

SIDE = 80


def write_images(path: Path, train: int, validation: int) -> Path:
    random = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        for split, count in {"tr": train, "va": validation}.items():
            labels = np.arange(count) % 2
            top, left = random.uniform(25, SIDE - 25, (2, count, 1, 1))
            discs = np.hypot(np.arange(SIDE)[:, None] - top, np.arange(SIDE) - left) < 25
            colours = np.array([[0, 60, 190], [190, 60, 0]])[labels, None, None]
            noise = random.integers(64, size=(count, SIDE, SIDE, 3))
            file[f"{split}_X"] = (noise + discs[..., None] * colours).astype(np.uint8)
            file[f"{split}_Y"] = labels
    return path


def fit(client: Client, spec: dict) -> dict:
    job = client.wait(client.submit(spec)["id"])
    if job["state"] != "succeeded":
        raise SystemExit(job["error"] or "The job was cancelled.")
    curve = client.metrics(job["id"], ["loss"], points=10)
    print(f"{spec['sampler']['type']} on {job['device']}, keeping {job['draws']} draws")
    for step, loss in zip(curve["step"], curve["values"]["loss"], strict=True):
        print(f"  step {step:5}  loss {loss:.3f}  {'#' * min(60, round(50 * loss))}")
    scores = client.report(job["id"])["scores"]["validation"]
    print(f"  validation accuracy {scores['accuracy']:.1%}, NLL {scores['nll']:.3f}")
    return job


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", help="an HDF5 file with tr_X, tr_Y, va_X and va_Y")
    file = parser.parse_args().file
    spec = YAML(typ="safe").load(Path(__file__).with_suffix(".yaml"))
    with Client() as client, tempfile.TemporaryDirectory() as folder:
        uploaded = client.upload(file or write_images(Path(folder, "discs.h5"), 800, 200))
        spec["data"]["dataset"] = uploaded["name"]
        for sampler in ("sgd", "sgld"):
            fit(client, spec | {"sampler": spec["sampler"] | {"type": sampler}})


if __name__ == "__main__":
    main()
