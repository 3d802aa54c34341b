"""Keeps the pointwise arrays of the latest NetCDF downloads, as a client asks for one in parts."""

import asyncio
from typing import NamedTuple

from bnode.posterior.export.pieces import Piece
from bnode.posterior.export.pointwise import Pointwise, Variable

MOST_KEPT, KEPT_SECONDS = 4, 600


class Computed(NamedTuple):
    pointwise: Pointwise
    arrays: list[tuple[Variable, Piece]]
    """They lie in files that have no name, and that go when nothing refers to them."""


class PointwiseCache:
    """Only the event loop touches it."""

    def __init__(self) -> None:
        self._kept: dict[str, Computed] = {}

    def get(self, key: str) -> Computed | None:
        return self._kept.get(key)

    def keep(self, key: str, computed: Computed) -> None:
        self._kept[key] = computed
        for oldest in list(self._kept)[:-MOST_KEPT]:
            del self._kept[oldest]
        asyncio.get_running_loop().call_later(KEPT_SECONDS, self._kept.pop, key, None)
