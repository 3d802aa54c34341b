"""Keeps the weights of every step, watches the memory, and reads every draw back.

python -m benchmarks.flat_memory      (needs 16 GB of disk under TMPDIR)
"""

import argparse
import hashlib
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
from safetensors import safe_open

from benchmarks.harness import Bench, Document, open_bench
from bnode.posterior.storage.shards import read_draws

BASELINE_STEP = 100
MEGABYTE = 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--steps", type=int, default=20_000)
    options = parser.parse_args()

    with open_bench(options.device) as bench:
        job = bench.run_job(options.steps, thin=1)
        print(bench.machine, *job["warnings"], sep="\n")
        values = bench.client.metrics(job["id"], start=BASELINE_STEP)["values"]
        print(f"{'bytes':20} {f'step {BASELINE_STEP}':>14} {'last step':>14} {'most':>14}")
        for name, column in values.items():
            if name.endswith("_bytes") and None not in column:
                print(f"{name:20} {column[0]:14,} {column[-1]:14,} {max(column):14,}")
        print(
            f"{1000 * np.mean(values['step_seconds']):.3f} ms a step, waits for the disk included"
        )

        path, growth_bytes = download(bench, job)
        print(
            f"Downloaded {path.stat().st_size / MEGABYTE:,.0f} MB while the server and the client "
            f"together grew by {growth_bytes / MEGABYTE:.0f} MB"
        )
        print(f"{count_sound_draws(bench, job, path):,} of {options.steps:,} draws read back")

        if options.device == "cuda":
            draw = bench.download(job, range(BASELINE_STEP, BASELINE_STEP + 1))
            peer = bench.run_peer(
                "torch_sgld", bench.write_problem(job, draw), "torchdiffeq", "keep"
            )
            steps, peak = peer["steps"], peer["gpu_peak_bytes"]
            print(
                f"A torchdiffeq script that keeps its draws on the GPU grows by "
                f"{peer['growth_bytes_per_step']:,.0f} bytes a step. Its peak after {steps} steps, "
                f"{peak:,} bytes, is {peak / max(values['gpu_peak_bytes']):.2f} times bnode's."
            )


def download(bench: Bench, job: Document) -> tuple[Path, int]:
    process = psutil.Process()
    before = most = process.memory_info().rss
    with ThreadPoolExecutor(1) as pool:
        saved = pool.submit(bench.client.download, job["id"], bench.folder / "all.safetensors")
        while not saved.done():
            most = max(most, process.memory_info().rss)
            time.sleep(0.05)
    return saved.result(), most - before


def count_sound_draws(bench: Bench, job: Document, path: Path) -> int:
    """Downloaded draws that are finite, equal to their shard's, and unlike any other."""
    shards = sorted((bench.folder / "jobs" / job["id"] / "draws").iterdir())
    digests, first = set(), 0
    with safe_open(path, framework="numpy") as whole:
        for shard_path in shards:
            with safe_open(shard_path, framework="numpy") as shard:
                count = shard.get_slice("layers.0.bias").get_shape()[1]
                downloaded = map(_flat, read_draws(whole, 0, range(first, first + count)))
                stored = map(_flat, read_draws(shard, 0, range(count)))
                for ours, theirs in zip(downloaded, stored, strict=True):
                    if np.isfinite(ours).all() and np.array_equal(ours, theirs):
                        digests.add(hashlib.sha256(ours).digest())
            first += count
    return len(digests)


def _flat(draw: dict[str, np.ndarray]) -> np.ndarray:
    return np.concatenate([draw[name].ravel() for name in sorted(draw)])


if __name__ == "__main__":
    main()
