"""What every kind of job needs to write its pointwise arrays."""

import hashlib
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bnode.posterior.export.pointwise import Coordinate, Group, Pointwise, Variable
from bnode.posterior.predict.selected import SelectedDraws
from bnode.posterior.report.baseline import choose_rows

OBSERVATION = "observation"
# Draws times observations. With more, a download takes only some of the observations by default.
USUAL_VALUES = 1 << 24
# Those are then as many as the first of these that fits, so that like jobs can still be compared.
FEWER_OBSERVATIONS = 1000, 100


class PointwiseWriter:
    def __init__(self, folder: Path) -> None:
        self._folder, self._variables = folder, dict[tuple[Group, str], Variable]()
        self.coordinates: dict[str, Coordinate] = {}

    def add(self, group: Group, name: str, values: ArrayLike, axes: Sequence[str] = ()) -> None:
        """Appends one or more draws to an array whose last axes have those names."""
        array = np.ascontiguousarray(values)
        if (variable := self._variables.get((group, name))) is None:
            sizes = dict(zip(axes, array.shape[array.ndim - len(axes) :], strict=True))
            file = f"array-{len(self._variables)}"
            variable = Variable(
                group=group, name=name, dtype=array.dtype.str, axes=sizes, file=file
            )
            self._variables[group, name] = variable
        with (self._folder / variable.file).open("ab") as appended:
            array.tofile(appended)

    def finish(self, taken: int, fitted: int) -> Pointwise:
        for variable in self._variables.values():
            with (self._folder / variable.file).open("rb") as file:
                variable.sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        note = f"{taken:,} of the {fitted:,} fitted observations."
        note += " For more, download with `observations`." * (taken < fitted)
        return Pointwise(
            variables=[*self._variables.values()], coordinates=self.coordinates, note=note
        )


def choose_observations(
    fitted: int, asked: int | None, draws: int, affordable: float = math.inf
) -> NDArray[np.int64]:
    """Those that were `asked` for, or as many as `affordable` draws times observations allow."""
    most = min(USUAL_VALUES, affordable) / draws
    usual = next((it for it in (fitted, *FEWER_OBSERVATIONS) if it <= most), FEWER_OBSERVATIONS[-1])
    return choose_rows(fitted, asked or usual)


def generators(draws: SelectedDraws[Any, Any]) -> Iterator[np.random.Generator]:
    """One for each draw, so that its simulated observations are the same in any selection."""
    return (np.random.default_rng([chain, draw]) for chain in draws.chains for draw in draws.draws)


def variable_name(wanted: str | None) -> str:
    """The user's name for what was observed, unless NetCDF cannot hold it."""
    is_free = wanted not in ("chain", "draw", "class", "target_number", OBSERVATION)
    return wanted if wanted and is_free and re.fullmatch(r"\w[^/\0]*", wanted) else "y"
