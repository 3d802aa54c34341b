"""Airfoil with the network, chains and steps of MILE (Sommer et al., 2025), against the clock."""

import os
import sys
import time
from collections.abc import Iterator

import numpy as np

from benchmarks.harness import Bench
from benchmarks.targets import tables
from benchmarks.targets.jobs import WORKER_SECONDS, Row, finish

CHAINS, ADAM, WARM_UP, SAMPLING, THIN = 10, 1000, 50_000, 10_000, 100
# Ten moves make a step, so that the job records metrics for every tenth.
SUBSTEPS = 10
JOB = tables.bare_spec("airfoil", seed=1) | {
    "model": {
        "layers": [
            *[{"type": "dense", "units": 16, "activation": "relu"}] * 4,
            {"type": "dense", "units": 2},
        ]
    },
    "likelihood": {"type": "gaussian", "noise": "learned"},
    "prior": {"scale": 1.0},
    "sampler": {"type": "mclmc", "chains": CHAINS, "substeps": SUBSTEPS, "energy_error": 0.1},
    "run": {
        "steps": (ADAM + WARM_UP + SAMPLING) // SUBSTEPS,
        "burn_in": (ADAM + WARM_UP) // SUBSTEPS,
        "thin": THIN // SUBSTEPS,
    },
}
PEERS = {"cuda": ("blackjax_mclmc", "blackjax", 5), "cpu": ("bde_mile", "sklearn-contrib-bde", 3)}


def race(bench: Bench, _seeds: range) -> Iterator[Row]:
    """A short job compiles bnode's kernels first, since a home does that only once."""
    unit = tables.upload(bench, "airfoil")
    finish(bench, JOB | {"run": {"steps": 20}})
    time.sleep(WORKER_SECONDS)
    run = finish(bench, JOB)
    what, on_gpu = "airfoil, as MILE", bench.device == "cuda"
    yield what, "bnode", f"{run.seconds:.1f} s; {tables.figures([run], unit)}", "8 s" * on_gpu

    splits, path = bench.splits(run.job), bench.folder / "airfoil.npz"
    arrays = {"steps": [CHAINS, ADAM, WARM_UP, SAMPLING, THIN]}
    for name, (inputs, labels) in ({"train": splits.train} | splits.held_out).items():
        arrays[f"{name}_inputs"] = (inputs[:] - splits.scaling.mean) / splits.scaling.deviation
        arrays[f"{name}_labels"] = (labels[:, 0] - splits.train.labels.mean()) / unit
    np.savez(path, **arrays)
    script, name, wanted = PEERS[bench.device]
    # sklearn-contrib-bde pins an old blackjax, and so needs an environment of its own.
    peer = bench.run_peer(script, path, python=os.environ.get("BNODE_PEER_PYTHON", sys.executable))
    measured = (
        f"{peer['seconds']:.1f} s, {peer['seconds'] / run.seconds:.1f} times bnode's; "
        f"RMSE {peer['rmse']:.3f}"
    )
    yield what, f"{name} {peer['version']}", measured, f"{wanted} times"
