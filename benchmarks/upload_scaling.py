"""Whether a data set ten times larger takes ten times as long to upload, in the same memory.

    python -m benchmarks.upload_scaling [CASE ...]

Each upload goes over HTTP to a server process of its own. Times are the least of three, since the
system's cache of the disk is cold at first, and memory is the most.
"""

import argparse
import contextlib
import io
import os
import secrets
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import psutil
from PIL import Image

from bnode.client import Client

REPEATS = 3
SAMPLING_SECONDS = 0.01


class Reading(NamedTuple):
    seconds: float
    server_bytes: int
    reader_bytes: int


def images(count: int, side: int = 80) -> np.ndarray:
    return np.random.default_rng(0).integers(256, size=(count, side, side, 3), dtype=np.uint8)


def write_hdf5(path: Path, count: int) -> None:
    with h5py.File(path, "w") as file:
        file.update(tr_X=images(count), tr_Y=np.arange(count) % 2)


def write_reversed_hdf5(path: Path, count: int) -> None:
    with h5py.File(path, "w") as file:
        file.update(tr_X=images(count).T, tr_Y=np.arange(count) % 2)


def write_npz(path: Path, count: int) -> None:
    with path.open("wb") as file:
        np.savez(file, x=images(count), y=np.arange(count) % 2)


def write_csv(path: Path, count: int) -> None:
    values = np.random.default_rng(0).normal(size=(count, 10))
    np.savetxt(path, values, "%.5f", ",", header=",".join("abcdefghiy"), comments="")


def write_pngs(path: Path, count: int) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for number, pixels in enumerate(images(count)):
            Image.fromarray(pixels).save(buffer := io.BytesIO(), "PNG", compress_level=1)
            archive.writestr(f"{number % 2}/{number}.png", buffer.getvalue())


CASES: dict[str, tuple[Callable[[Path, int], None], int]] = {
    "hdf5": (write_hdf5, 4000),
    "hdf5-reversed": (write_reversed_hdf5, 4000),
    "npz": (write_npz, 4000),
    "csv": (write_csv, 30_000),
    "png-zip": (write_pngs, 2000),
}


def measure(write: Callable[[Path, int], None], count: int) -> tuple[int, Reading]:
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder, "upload"), count)
        os.sync()  # Or the upload would wait for the disk to take the file that it is read from.
        command = [sys.executable, "-P", "-m", "bnode.client", "serve", "--port", "0"]
        environment = os.environ | {"BNODE_HOME": folder, "BNODE_TOKEN": secrets.token_hex()}
        with subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, text=True
        ) as server:
            try:
                url = server.stdout.readline().split()[2]
                with Client(url, environment["BNODE_TOKEN"]) as client:
                    client.datasets()
                    runs = [watch(client, path, psutil.Process(server.pid)) for _ in range(REPEATS)]
            finally:
                server.terminate()
        wall, server_bytes, reader_bytes = zip(*runs, strict=True)
        reading = Reading(min(wall), max(server_bytes), max(reader_bytes))
        return path.stat().st_size, reading


def watch(client: Client, path: Path, server: psutil.Process) -> Reading:
    started, server_bytes, reader_bytes = time.perf_counter(), 0, 0
    with ThreadPoolExecutor() as pool:
        upload = pool.submit(client.upload, path)
        while not upload.done():
            server_bytes = max(server_bytes, server.memory_info().rss)
            with contextlib.suppress(psutil.NoSuchProcess):
                # Until it runs its own program, a child shows its parent's memory.
                for child in (c for c in server.children() if c.cmdline() != server.cmdline()):
                    reader_bytes = max(reader_bytes, child.memory_info().rss)
            time.sleep(SAMPLING_SECONDS)
    reading = Reading(time.perf_counter() - started, server_bytes, reader_bytes)
    client.delete_dataset(upload.result()["id"])
    return reading


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    print("| case | examples | MB | seconds | ratio | server MB | reader MB |")
    for case in parser.parse_args().cases:
        write, count = CASES[case]
        (small_bytes, small), (large_bytes, large) = (
            measure(write, count),
            measure(write, 10 * count),
        )
        print(
            f"| {case} | {count:,} → {10 * count:,} "
            f"| {small_bytes / 1e6:,.0f} → {large_bytes / 1e6:,.0f} "
            f"| {small.seconds:.1f} → {large.seconds:.1f} "
            f"| {large.seconds / small.seconds:.1f} "
            f"| {small.server_bytes / 1e6:.0f} → {large.server_bytes / 1e6:.0f} "
            f"| {small.reader_bytes / 1e6:.0f} → {large.reader_bytes / 1e6:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
