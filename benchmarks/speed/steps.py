"""One SGLD step in bnode and in its peers, which go on from bnode's weights."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.harness import Bench, Document
from benchmarks.speed.errors import Exact
from benchmarks.speed.table import Row
from bnode.spec.network.presets import REFERENCE_MODEL

REPEATS = 5
THIN = 10
WARM_STEPS = 2100
PEERS = {
    "diffrax": ["diffrax_sgld"],
    "torchdiffeq": ["torch_sgld", "torchdiffeq"],
    "torchode": ["torch_sgld", "torchode"],
}


def reference(bench: Bench) -> Iterator[Row]:
    if bench.device == "cpu":
        return _compare(bench, ["torchdiffeq", "torchode"], WARM_STEPS, 100)
    return _compare(bench, ["diffrax", "torchdiffeq"], WARM_STEPS, 1000)


def chains(bench: Bench) -> Iterator[Row]:
    return _compare(bench, ["diffrax"], WARM_STEPS, 100, sampler={"chains": 16})


def odenet(bench: Bench) -> Iterator[Row]:
    return _compare(bench, ["torchdiffeq"], 420, 60, preset="mnist-odenet")


def colour(bench: Bench) -> Iterator[Row]:
    """MNIST, tinted and padded to 3 × 32 × 32, a 512-128-512 tanh field and batches of 100."""
    train = bench.splits({"spec": {"data": {"dataset": "mnist"}}}).train
    tints = np.random.default_rng(0).uniform(0.3, 1, (20_000, 3, 1, 1))
    images = np.pad(train.inputs[: len(tints)], [(0, 0), (0, 0), (2, 2), (2, 2)]) * tints
    path = bench.folder / "tinted.npz"
    np.savez(path, x_train=images.astype(np.uint8), y_train=train.labels[: len(tints)])
    bench.client.upload(path, name="tinted")

    *stem, block, _, head = REFERENCE_MODEL["layers"]
    field = [{"type": "dense", "units": units, "activation": "tanh"} for units in (128, 512)]
    model = {"layers": [*stem, block | {"field": field}, head]}
    data = {"dataset": "tinted", "batch_size": 100}
    return _compare(bench, ["diffrax"], WARM_STEPS, 1000, data=data, model=model)


def timed(bench: Bench, job: Document, side: str, first_step: int) -> Row:
    """A step's time runs from the end of the one before, so these add up to the wall clock."""
    values = bench.client.metrics(job["id"], start=first_step)["values"]
    seconds = np.reshape(values["step_seconds"], (REPEATS, -1)).mean(axis=1)
    return Row(side, seconds, np.mean(values["nfe"]), note=f"loss {np.median(values['loss']):.3f}")


def _compare(
    bench: Bench, peers: list[str], warm_steps: int, window: int, **changes: Any
) -> Iterator[Row]:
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
