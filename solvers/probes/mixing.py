"""Finds out whether a field lets one sample's slope depend on another sample.

With step control per sample, the rows of a batch are at different times in one call of the field.
A field that mixes them then gets a wrong answer, which no error estimate shows.
"""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import combinations, count, islice
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from bnode.solvers.control import per_sample
from bnode.solvers.problem import Problem
from bnode.solvers.runtime.cuda import is_capturing
from bnode.solvers.span import Field, Span

# A change below this share of a sample's largest slope is taken for rounding.
ROUNDING = 1e-4
# The share of its value by which a moved state shrinks at most, and the most that stands in for 0.
NUDGE = 0.25

# How many solves each module has had, for each shape of state and each set of training modes.
_solves: WeakKeyDictionary[nn.Module, Counter[object]] = WeakKeyDictionary()


def mixes_samples(problem: Problem) -> bool:
    """Whether the solve would give each sample its own steps, although the field mixes them.

    A module is tried at its 1st, 2nd, 4th, 8th, ... solve. That costs a training loop next to
    nothing, and still finds mixing that weights of zero hid at first.
    """
    field, y0, span, options = problem.field, problem.y0, problem.span, problem.options
    is_ours = options.engine != "torchdiffeq" and (
        options.rosenbrock or not problem.missing_tableau()
    )
    steps_apart = is_ours and options.step_size is None and len(y0) > 1
    if not steps_apart or is_capturing(y0):
        return False
    if not isinstance(field, nn.Module):
        return _shows_mixing(field, y0, span)
    solves = _solves.setdefault(field, Counter())
    setting = y0.shape, tuple(module.training for module in field.modules())
    if (solves[setting] + 1).bit_count() == 1 and _shows_mixing(field, y0, span):
        return True
    solves[setting] += 1
    return False


@torch.no_grad()
def _shows_mixing(field: Field, y0: Tensor, span: Span) -> bool:
    """Moves some samples in time and state, and looks for a change in the others' slopes."""
    generator, rate = torch.Generator().manual_seed(0), span.in_elapsed_time(field)
    shares = torch.rand(len(y0), generator=generator).to(y0)
    nudges = NUDGE * (1 + torch.rand(y0.shape, generator=generator).to(y0)) / 2
    state = torch.where(y0 == 0, nudges, y0)  # A zero would hide whatever it multiplies.

    def slopes(moved: Tensor) -> Tensor:
        elapsed = span.length * torch.where(moved, (shares + 0.5) % 1, shares)
        # Dropout gets the same mask in every call, and the caller's random numbers are not used up.
        with torch.random.fork_rng(devices=[y0.device] if y0.is_cuda else []):
            return rate(elapsed, state * (1 - nudges * per_sample(moved, state)))

    nobody = y0.new_zeros(len(y0), dtype=torch.bool)
    unmoved = slopes(nobody).clone()
    for group in _groups(len(y0)):
        moved = group.to(y0.device)
        changed = slopes(moved).clone()
        if _differ(changed, unmoved)[~moved].any():
            # A field with randomness of its own changes in any case, which proves nothing.
            return not (_differ(slopes(nobody), unmoved) | _differ(slopes(moved), changed)).any()
    return False


def _groups(batch: int) -> Iterator[Tensor]:
    """Masks such that for any two samples, one holds the first and not the second.

    Each sample is in half of them, and no two in the same half. By Sperner's theorem these are the
    fewest that will do: 8 for a batch of 64, and 13 for one of 1,024.
    """
    size = next(size for size in count(2) if math.comb(size, size // 2) >= batch)
    halves = torch.tensor([*islice(combinations(range(size), size // 2), batch)])
    return ((halves == group).any(dim=1) for group in range(size))


def _differ(first: Tensor, second: Tensor) -> Tensor:
    """For each sample, whether its two slopes differ by more than rounding."""
    first, second = (each.reshape(len(each), -1) for each in (first, second))
    allowed = ROUNDING * second.abs().nan_to_num(posinf=0).amax(dim=1, keepdim=True)
    return (((first - second).abs() > allowed) | (first.isnan() != second.isnan())).any(dim=1)
