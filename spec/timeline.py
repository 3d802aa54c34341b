"""What each of a run's steps is for: warming up, exploring or sampling. Steps count from 1."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import overload

from bnode.spec.sampling import AnySampler
from bnode.spec.schedules import Cyclical

# Of a tuned burn-in. A large network does nearly all of its learning in these steps.
DESCENT_SHARE = 0.75


class Phase(Enum):
    WARM = auto()
    """Steps of the Adam optimiser."""
    QUIET = auto()
    """Steps of the sampler with no noise added."""
    NOISY = auto()


@dataclass(frozen=True)
class Timeline:
    """Adam's steps, then any tuning, then equal cycles up to the last step. Most have one cycle.

    The few steps that do not fill a cycle come before the first, at its first step size.
    """

    sampler: AnySampler
    steps: int
    tuning_steps: int = 0
    """The step after which a tuned step size is frozen. Adam's steps count among these."""

    @property
    def warm_steps(self) -> int:
        """The number of Adam's steps. With no warm start, tuning begins with such a descent."""
        warm = self.sampler.warm_start
        return (warm.steps or 0) if warm else int(DESCENT_SHARE * self.tuning_steps)

    @property
    def lead_steps(self) -> int:
        """The number of steps before the schedule of step sizes begins."""
        return max(self.warm_steps, self.tuning_steps)

    @property
    def cycles(self) -> int:
        schedule = self.sampler.step_size
        return schedule.cycles if isinstance(schedule, Cyclical) else 1

    @property
    def cycle_steps(self) -> int:
        return (self.steps - self.lead_steps) // self.cycles

    @property
    def sampling_steps(self) -> int:
        """How many of each cycle's last steps may be kept."""
        schedule = self.sampler.step_size
        exploring = schedule.exploring if isinstance(schedule, Cyclical) else 0
        return max(1, round(self.cycle_steps * (1 - exploring)))

    @property
    def cycle_ends(self) -> range:
        """The last step of each cycle."""
        return range(self.steps, self.lead_steps, -self.cycle_steps)[: self.cycles][::-1]

    def schedule_step(self, step: int) -> int:
        """The step's number within the schedule, which begins after the lead steps."""
        return max(1, step - (self.steps - self.cycles * self.cycle_steps))

    def phase(self, step: int) -> tuple[Phase, int]:
        """The step's phase, and that phase's last step."""
        if step <= self.warm_steps:
            return Phase.WARM, self.warm_steps
        if not self.sampler.explores_quietly:
            return Phase.NOISY, self.steps
        if step <= self.tuning_steps:
            return Phase.NOISY, self.tuning_steps
        end = self.cycle_ends[(self.schedule_step(step) - 1) // self.cycle_steps]
        last_quiet = end - self.sampling_steps
        return (Phase.QUIET, last_quiet) if step <= last_quiet else (Phase.NOISY, end)

    def kept_steps(self, burn_in: int, thin: int) -> Sequence[int]:
        """The steps after which a draw is stored. With cycles, only those near a cycle's end."""
        if not isinstance(self.sampler.step_size, Cyclical):
            return range(burn_in + thin, self.steps + 1, thin)
        return _CycleDraws(self.cycle_ends, range(0, self.sampling_steps, thin)[::-1], burn_in)


class _CycleDraws(Sequence[int]):
    """The steps at the same distances from each cycle's end. There may be too many for a list."""

    def __init__(self, ends: range, distances: range, burn_in: int) -> None:
        self._ends, self._distances = ends, distances
        numbers = range(len(ends) * len(distances))
        self._numbers = numbers[bisect_right(numbers, burn_in, key=self._step) :]

    def __len__(self) -> int:
        return len(self._numbers)

    @overload
    def __getitem__(self, index: int) -> int: ...
    @overload
    def __getitem__(self, index: slice) -> list[int]: ...
    def __getitem__(self, index: int | slice) -> int | list[int]:
        chosen = self._numbers[index]
        return self._step(chosen) if isinstance(chosen, int) else list(map(self._step, chosen))

    def _step(self, number: int) -> int:
        cycle, place = divmod(number, len(self._distances))
        return self._ends[cycle] - self._distances[place]
