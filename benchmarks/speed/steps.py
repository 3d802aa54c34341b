"""One SGLD step in bnode and in its peers, which go on from bnode's weights."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from benchmarks.harness import Bench, Document
from benchmarks.speed.cases import CASES, METHODS, TINTED, Case, write_tinted
from benchmarks.speed.errors import Exact
from benchmarks.speed.table import Row

REPEATS = 5
THIN = 10
PEERS = {
    "diffrax": ["diffrax_sgld"],
    "torchdiffeq": ["torch_sgld", "torchdiffeq"],
    "torchode": ["torch_sgld", "torchode"],
}


def compare(name: str, bench: Bench) -> Iterator[Row]:
    case = CASES[name]
    if bench.device == "cpu":
        case = case._replace(peers=("torchdiffeq", "torchode"), window=100)
    if case.is_tinted:
        upload_tinted(bench)
    return _beside_peers(bench, case)


def methods(bench: Bench) -> Iterator[Row]:
    for name, changes in METHODS.items():
        for row in _beside_peers(bench, Case(changes, ())):
            yield row._replace(side=f"{name}: {row.side}")


@cache
def upload_tinted(bench: Bench) -> None:
    mnist = bench.splits({"spec": {"data": {"dataset": "mnist"}}}).train
    bench.client.upload(write_tinted(bench.folder, mnist), name=TINTED)


def timed(bench: Bench, job: Document, side: str, first_step: int) -> Row:
    """A step's time runs from the end of the one before, so these add up to the wall clock."""
    values = bench.client.metrics(job["id"], start=first_step)["values"]
    seconds = np.reshape(values["step_seconds"], (REPEATS, -1)).mean(axis=1)
    return Row(side, seconds, np.mean(values["nfe"]), note=f"loss {np.median(values['loss']):.3f}")


def _beside_peers(bench: Bench, case: Case) -> Iterator[Row]:
    changes, peers, warm_steps, window = case
    job = bench.run_job(warm_steps + REPEATS * window, THIN, **changes)
    posterior = bench.download(job, range(warm_steps // THIN - 1, warm_steps // THIN))
    batch = bench.splits(job).train.inputs[: job["spec"]["data"]["batch_size"]]
    exact = Exact(posterior, batch, bench.device)
    yield timed(bench, job, f"bnode, {job['engine']}", warm_steps + 1)._replace(
        error=exact.our_error
    )
    problem = bench.write_problem(job, posterior)
    for name in peers:
        script, *arguments = PEERS[name]
        peer = bench.run_peer(script, problem, *arguments)
        side, error = f"{name} {peer['version']}", exact.error(peer["logits"])
        yield Row(side, peer["seconds"], peer["calls"], error, f"loss {peer['loss']:.3f}")
    bench.client.delete(job["id"])
