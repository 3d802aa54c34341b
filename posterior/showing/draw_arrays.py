"""A fit's draws as a mapping, which holds none of them in memory."""

from collections.abc import Callable, Collection, Iterator, Mapping

import numpy as np
from numpy.typing import NDArray


class DrawArrays(Mapping[str, NDArray[np.floating]]):
    """Arrays shaped [chain, draw, ...], each read from the disk when it is asked for."""

    def __init__(
        self, names: Collection[str], read: Callable[[str], NDArray[np.floating]], folder: object
    ) -> None:
        self._names, self._read = names, read
        self._folder = folder  # Its files last as long as something refers to it.

    def __getitem__(self, name: str) -> NDArray[np.floating]:
        if name not in self._names:
            raise KeyError(name)
        return self._read(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"<draws of {', '.join(self._names)}>"
