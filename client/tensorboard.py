"""Metrics as TensorBoard's event files."""

import csv
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from bnode.client.errors import ClientError


def write_runs(table: Iterable[bytes], folder: Path) -> None:
    """Writes the chunks of `metrics.csv` as a run for each chain, in place of any earlier one."""
    try:
        from tensorboard.summary import Writer
    except ImportError:
        raise ClientError("This needs TensorBoard: pip install tensorboard") from None

    writers: dict[str, Any] = {}
    with ExitStack() as stack:
        for row in csv.DictReader(_lines(table)):
            chain, step = row.pop("chain"), int(row.pop("step"))
            if chain not in writers:
                (run := folder / f"chain-{chain}").mkdir(parents=True, exist_ok=True)
                for earlier in run.glob("events.out.tfevents.*"):
                    earlier.unlink()
                writers[chain] = stack.enter_context(closing(Writer(str(run))))
            for name, value in row.items():
                if value:
                    writers[chain].add_scalar(name, float(value), step)


def _lines(chunks: Iterable[bytes]) -> Iterator[str]:
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        yield from map(bytes.decode, lines)
