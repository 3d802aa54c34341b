"""The specs of a sweep: one for each combination of some values, and each seed."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from bnode.client.comparison import SEED
from bnode.client.documents import Document
from bnode.client.errors import ClientError
from bnode.client.spec_file import with_value

MAX_JOBS, MAX_NAME_CHARACTERS = 1000, 200


def sweep_specs(
    document: Document, name: str, grid: Mapping[str, Sequence[Any]], seeds: int | None
) -> Iterator[Document]:
    """Every combination gets its first seed before any gets its second."""
    if seeds is not None and SEED in grid:
        raise ClientError(f"Give either a number of seeds or values of {SEED}, and not both.")
    for key, listed in grid.items():
        if isinstance(listed, str) or not len(listed):
            raise ClientError(f"Give a list of values for {key}.")
    axes = ({} if seeds is None else {SEED: range(1, seeds + 1)}) | dict(grid)
    if not 1 <= (count := math.prod(map(len, axes.values()))) <= MAX_JOBS:
        raise ClientError(f"This makes {count:,} jobs, and a sweep has from 1 to {MAX_JOBS:,}.")
    for combination in product(*axes.values()):
        spec, chosen = document, dict(zip(axes, map(_plain, combination), strict=True))
        for key, value in chosen.items():
            spec = with_value(spec, key, value)
        values = {key: value for key, value in chosen.items() if key != SEED}
        words = [f"{key}={_spelt(value)}" for key, value in values.items()]
        words += [f"seed={chosen[SEED]}"] if SEED in chosen else []
        title = " ".join([name, *words])[:MAX_NAME_CHARACTERS]
        yield spec | {"name": title, "sweep": {"name": name, "values": values}}


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _spelt(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
