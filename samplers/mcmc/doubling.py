"""Grows a trajectory by doubling, and draws from it by weight.

Hoffman and Gelman (2014), The No-U-Turn Sampler, in the multinomial form of Betancourt (2017), A
Conceptual Introduction to Hamiltonian Monte Carlo, and with Stan's checks across each join.

It never calls the density, but asks for it:

    while advance(tree, density(tree.tip[POSITION], tree.tip[GRADIENT])): ...

That loop may be plain Python, or be compiled by Numba together with its density.

With refinement, a leapfrog step whose energy errs by much is taken again in 2, 4, 8, ... parts, as
in WALNUTS (Bou-Rabee, Carpenter, Kleppe and Liu 2025). That is exact if the way back would need as
many parts. Where it would not, the trajectory ends as it does at a U-turn.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numba
import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from bnode.samplers.sampler import Density, Floats

# A leaf whose energy has risen by more than this has left the true trajectory for good.
MAX_ENERGY_ERROR = 1000.0
# A step that changes the energy by more than this is refined.
MAX_STEP_ERROR = 2.0

# The rows of a point in phase space, and of a subtree, whose first two are those of its candidate.
POSITION, GRADIENT, MOMENTUM = 0, 1, 2
TOTAL, FIRST, LAST = 2, 3, 4

SUBTREE = np.dtype([(name, np.float64) for name in ("log_weight", "log_density", "energy")])
PROGRESS = np.dtype(
    [
        ("step_size", np.float64),  # Negative while the trajectory grows backward.
        ("first_energy", np.float64),
        ("acceptance", np.float64),  # Summed over the leaves.
        ("leaves", np.int64),
        ("depth", np.int64),  # The doublings that are complete.
        ("top", np.int64),  # The newest subtree.
        ("used", np.int64),  # How many of the uniforms have been used.
        ("diverged", np.int64),
        ("gradients", np.int64),
        ("max_level", np.int64),  # A step may be cut into 2^max_level parts.
        ("level", np.int64),  # The step under way has 2^level parts, of which `parts` are taken.
        ("parts", np.int64),
        ("returning", np.int64),  # Whether it is a test of the way back, from the step's end.
        # Those of the trajectory's two ends, not counting a step that is still under way.
        *((name, np.float64) for name in ("tip_density", "tip_energy", "tail_energy")),
    ]
)


class Tree(NamedTuple):
    """The arrays in which one transition builds its trajectory.

    Momenta are standard normal. The mass enters through `factor` alone.
    """

    factor: Floats
    """L, where L Lᵀ is the inverse mass, laid out as `dense_size` says."""
    uniforms: Floats
    tip: Floats
    """The end that grows. The density is wanted at its position."""
    tail: Floats
    anchor: Floats
    """The point from which the tip set out, to go back to if its step is refined."""
    subtrees: Floats
    """A stack, each half as long as the one below. The lowest is the trajectory so far."""
    summaries: NDArray[np.void]
    """A `SUBTREE` record for each subtree."""
    progress: NDArray[np.void]
    """A single `PROGRESS` record."""

    @classmethod
    def of(cls, factor: Floats, max_depth: int, refinements: int = 0) -> "Tree":
        size, progress = factor.shape[1], np.zeros(1, PROGRESS)
        progress["max_level"] = refinements
        return cls(
            factor=factor,
            uniforms=np.empty(2**max_depth + max_depth),
            tip=np.empty((3, size)),
            tail=np.empty((3, size)),
            anchor=np.empty((3, size)),
            subtrees=np.empty((max_depth + 1, 5, size)),
            summaries=np.zeros(max_depth + 1, SUBTREE),
            progress=progress,
        )


jitable = register_jitable(_nrt=False, error_model="numpy")


@jitable
def dense_size(factor: Floats) -> int:
    """In how many of the first coordinates a factor is lower triangular, with a row for each.

    In any later ones it is diagonal, and one further row holds that diagonal.
    """
    return len(factor) if len(factor) == factor.shape[1] else len(factor) - 1


def follow(density: Density, tree: Tree, log_density: float, step_size: float) -> None:
    """Grows `tree` to its end, with a density that is a Python function."""
    _compiled(begin)(tree, log_density, step_size)
    growing = True
    while growing:
        log_density, tree.tip[GRADIENT] = density(tree.tip[POSITION].copy())
        growing = _compiled(advance)(tree, float(log_density))


@cache
def _compiled(function: Callable[..., bool | None]) -> Callable[..., bool]:
    return numba.njit(cache=True, nogil=True, error_model="numpy")(function)  # type: ignore


@jitable
def begin(tree: Tree, log_density: float, step_size: float) -> None:
    """Starts a trajectory. The tip must hold the first position, its gradient and a momentum."""
    progress = tree.progress[0]
    progress["leaves"] = progress["depth"] = progress["used"] = progress["diverged"] = 0
    progress["step_size"], progress["acceptance"], progress["top"] = step_size, 0.0, -1
    progress["first_energy"], progress["gradients"] = _energy(tree.tip[MOMENTUM], log_density), 0
    _copy_point(tree.tip, tree.tail)
    progress["tail_energy"] = progress["tip_energy"] = progress["first_energy"]
    _push(tree, log_density, progress["first_energy"])
    _choose_end(tree)
    _set_out(tree)


@jitable
def advance(tree: Tree, log_density: float) -> bool:
    """Takes the density at the tip, and moves it on. If it returns False, the draw is made."""
    progress = tree.progress[0]
    _kick(tree.factor, tree.tip, _part_size(tree) / 2)
    energy = _energy(tree.tip[MOMENTUM], log_density)
    progress["gradients"] += 1
    progress["parts"] += 1
    if abs(energy) < math.inf and progress["parts"] < 1 << progress["level"]:
        _leap(tree)
        return True
    is_accurate = abs(energy - progress["tip_energy"]) <= MAX_STEP_ERROR
    is_refined = progress["returning"] or progress["level"] > 0
    if not progress["returning"]:
        if not is_accurate and progress["level"] < progress["max_level"]:
            return _retry(tree, progress["level"] + 1)
        progress["tip_density"], progress["tip_energy"] = log_density, energy
        if is_refined and abs(energy) < math.inf:
            _copy_point(tree.tip, tree.anchor)
            progress["returning"] = 1
            return _retry(tree, progress["level"] - 1)
    elif is_accurate:
        progress["leaves"] += 1
        return False
    elif progress["level"] > 0:
        return _retry(tree, progress["level"] - 1)
    else:
        _copy_point(tree.anchor, tree.tip)
    return _add_leaf(tree, progress["tip_density"], progress["tip_energy"], is_refined)


@jitable
def _add_leaf(tree: Tree, log_density: float, energy: float, is_refined: bool) -> bool:
    """A refined step counts as not accepted, so that adaptation keeps such steps rare."""
    progress = tree.progress[0]
    progress["leaves"] += 1
    if not abs(energy) < math.inf or energy - progress["first_energy"] > MAX_ENERGY_ERROR:
        progress["diverged"] = 1
        return False
    progress["acceptance"] += (
        0 if is_refined else math.exp(min(0.0, progress["first_energy"] - energy))
    )
    _push(tree, log_density, energy)
    # With the starting point, the points count in binary, and each carry joins two subtrees.
    points = progress["leaves"] + 1
    while points % 2 == 0:
        points //= 2
        if not _join(tree):
            return False
    if progress["top"] == 0:
        if progress["depth"] == len(tree.subtrees) - 1:
            return False
        _choose_end(tree)
    _set_out(tree)
    return True


@jitable
def _set_out(tree: Tree) -> None:
    """Begins the next step from the tip, in one part."""
    progress = tree.progress[0]
    progress["level"] = progress["parts"] = progress["returning"] = 0
    if progress["max_level"]:
        _copy_point(tree.tip, tree.anchor)
    _leap(tree)


@jitable
def _retry(tree: Tree, level: int) -> bool:
    """Begins a step from the anchor, in 2^level parts."""
    tree.progress[0]["level"], tree.progress[0]["parts"] = level, 0
    _copy_point(tree.anchor, tree.tip)
    _leap(tree)
    return True


@jitable
def _part_size(tree: Tree) -> float:
    progress = tree.progress[0]
    return float(progress["step_size"] * (1 - 2 * progress["returning"]) / (1 << progress["level"]))


@jitable
def _join(tree: Tree) -> bool:
    """Merges the newest subtree into the one before. False if together they have turned back."""
    progress = tree.progress[0]
    progress["top"] = top = progress["top"] - 1
    old, new = tree.subtrees[top], tree.subtrees[top + 1]
    before, after = tree.summaries[top], tree.summaries[top + 1]
    gap = after["log_weight"] - before["log_weight"]
    together = before["log_weight"] + max(gap, 0.0) + math.log1p(math.exp(-abs(gap)))
    # At the root the new half is favoured, which carries the draw further from its start.
    log_chance = gap if top == 0 else after["log_weight"] - together
    if _uniform(tree) < math.exp(min(0.0, log_chance)):
        _copy(new[POSITION], old[POSITION])
        _copy(new[GRADIENT], old[GRADIENT])
        before["log_density"], before["energy"] = after["log_density"], after["energy"]
    before["log_weight"] = together
    progress["depth"] += top == 0
    onward = (
        _heads_on(old[FIRST], new[LAST], old[TOTAL], new[TOTAL])
        and _heads_on(old[FIRST], new[FIRST], old[TOTAL], new[FIRST])
        and _heads_on(old[LAST], new[LAST], old[LAST], new[TOTAL])
    )
    for i in range(old.shape[1]):
        old[TOTAL, i] += new[TOTAL, i]
        old[LAST, i] = new[LAST, i]
    return bool(onward)


@jitable
def _heads_on(first: Floats, last: Floats, total: Floats, more: Floats) -> bool:
    """Whether the momenta at both ends point along the sum of all, which is `total` + `more`."""
    along_first = along_last = 0.0
    for i in range(len(first)):
        along_first += first[i] * (total[i] + more[i])
        along_last += last[i] * (total[i] + more[i])
    return along_first > 0 and along_last > 0


@jitable
def _push(tree: Tree, log_density: float, energy: float) -> None:
    progress = tree.progress[0]
    progress["top"] += 1
    leaf, summary = tree.subtrees[progress["top"]], tree.summaries[progress["top"]]
    for row in range(len(leaf)):
        _copy(tree.tip[min(row, MOMENTUM)], leaf[row])
    summary["log_weight"] = progress["first_energy"] - energy
    summary["log_density"], summary["energy"] = log_density, energy


@jitable
def _choose_end(tree: Tree) -> None:
    if _uniform(tree) < 0.5:
        progress = tree.progress[0]
        progress["step_size"] *= -1
        progress["tip_energy"], progress["tail_energy"] = (
            progress["tail_energy"],
            progress["tip_energy"],
        )
        for row in range(len(tree.tip)):
            _swap(tree.tip[row], tree.tail[row])
        _swap(tree.subtrees[0, FIRST], tree.subtrees[0, LAST])


@jitable
def _leap(tree: Tree) -> None:
    """A leapfrog step, but for the second half of its kick."""
    factor, tip, size = tree.factor, tree.tip, _part_size(tree)
    _kick(factor, tip, size / 2)
    dense = dense_size(factor)
    for i in range(dense):
        for j in range(i + 1):
            tip[POSITION, i] += size * factor[i, j] * tip[MOMENTUM, j]
    for i in range(dense, tip.shape[1]):
        tip[POSITION, i] += size * factor[dense, i] * tip[MOMENTUM, i]


@jitable
def _kick(factor: Floats, tip: Floats, size: float) -> None:
    dense = dense_size(factor)
    for i in range(dense):
        for j in range(i + 1):
            tip[MOMENTUM, j] += size * factor[i, j] * tip[GRADIENT, i]
    for i in range(dense, tip.shape[1]):
        tip[MOMENTUM, i] += size * factor[dense, i] * tip[GRADIENT, i]


@jitable
def _energy(momentum: Floats, log_density: float) -> float:
    squares = 0.0
    for i in range(len(momentum)):
        squares += momentum[i] * momentum[i]
    return squares / 2 - log_density


@jitable
def _uniform(tree: Tree) -> float:
    tree.progress[0]["used"] += 1
    return float(tree.uniforms[tree.progress[0]["used"] - 1])


@jitable
def _copy_point(source: Floats, target: Floats) -> None:
    for row in range(len(source)):
        _copy(source[row], target[row])


@jitable
def _copy(source: Floats, target: Floats) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@jitable
def _swap(one: Floats, other: Floats) -> None:
    for i in range(len(one)):
        one[i], other[i] = other[i], one[i]
