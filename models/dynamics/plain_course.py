"""One series' way through its doses in plain PyTorch, for `plain.PlainModel`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from bnode.solvers import solve
from bnode.spec.dynamics.dataset import SeriesInfo
from bnode.spec.dynamics.doses import MODELLED, Dose
from bnode.spec.dynamics.model import MAX_STEPS, SeriesModel

MAX_ROUNDS = 1000


class Change(NamedTuple):
    """At a time, something is added to the states, and to their rates of infusion."""

    time: Tensor
    rank: int
    """The number of its dose if it is at that dose's own time, and otherwise -1."""
    states: Tensor
    infusions: Tensor


@dataclass(frozen=True)
class PlainCourse:
    model: SeriesModel
    series: SeriesInfo
    value: Callable[[str, Tensor, Mapping[str, Tensor]], Tensor]
    """Gives an expression at a time, with the given values for states or inputs."""
    initial: Tensor

    def states_at(self, times: Sequence[float], ranks: Sequence[int]) -> Tensor:
        """Shaped [time, state]. A dose listed at a time counts if its number is under the rank."""
        found = []
        for time, rank in zip(times, ranks, strict=True):
            doses = list(enumerate(self.series.doses[:rank]))
            doses = [(number, dose) for number, dose in doses if dose.elapsed <= time]
            # A reset cancels all that came before it.
            resets = [place for place, (_, dose) in enumerate(doses) if dose.reset]
            doses, start = (
                (doses[resets[-1] :], doses[resets[-1]][1].elapsed) if resets else (doses, 0.0)
            )
            changes = [change for each in doses for change in self._changes(*each, time)]
            due = [it for it in changes if (it.time.item(), it.rank) < (time, rank)]
            found.append(self._follow(self.initial, start, time, due))
        return torch.stack(found)

    def _changes(self, number: int, dose: Dose, end: float) -> Iterator[Change]:
        if dose.steady_state:
            yield from self._steady_state(number, dose)
        for repeat in range(dose.count(end)):
            for change in self._give(dose, dose.elapsed + repeat * (dose.interval or 0)):
                is_own = not repeat and change.time.item() == dose.elapsed
                yield change._replace(rank=number if is_own else -1)

    def _steady_state(self, number: int, dose: Dose) -> Iterator[Change]:
        """What the earlier doses have left, and the ends of their infusions that still run."""
        start, interval, state = dose.elapsed, dose.interval or 1.0, self.initial
        now, zero = torch.tensor(start, dtype=torch.float64), torch.zeros_like(state)
        changes = self._give(dose, start)
        if not dose.interval:  # A constant infusion.
            changes = changes[:1]
        left = [
            change
            for earlier in range(1, MAX_ROUNDS if dose.interval and dose.is_infusion else 0)
            if (stop := changes[1].time - earlier * interval) > start
            for change in (
                Change(now, number, zero, changes[0].infusions),
                changes[1]._replace(time=stop),
            )
        ]
        within = [change for change in left + changes if change.time < start + interval]
        for _ in range(MAX_ROUNDS):
            before, state = state, self._follow(state, start, start + interval, within)
            if torch.allclose(state, before, self.model.solver.rtol, self.model.solver.atol):
                break
        yield from [Change(now, number, state - self.initial, zero), *left]

    def _give(self, dose: Dose, time: float) -> list[Change]:
        """A bolus, or the start and the end of an infusion."""
        dosing, now = (
            self.model.states[str(dose.state)].dosing,
            torch.tensor(time, dtype=torch.float64),
        )
        inputs = {name: now.new_tensor(value) for name, value in dose.inputs.items()}
        into = now.new_tensor([name == dose.state for name in self.model.states])

        def read(given: object, expression: str | None) -> Tensor:
            return self.value(str(expression if given == MODELLED else given), now, inputs)

        start = now + read(dosing.lag or 0, None) if dose.amount else now
        amount, zero = dose.amount * read(dosing.fraction or 1, None), torch.zeros_like(into)
        if not dose.is_infusion:
            return [Change(start, -1, amount * into, zero)]
        rate = (
            read(dose.rate, dosing.rate)
            if dose.rate
            else amount / read(dose.duration, dosing.duration)
        )
        return [
            Change(start, -1, zero, rate * into),
            Change(start + amount / rate, -1, zero, -rate * into),
        ]

    def _follow(self, state: Tensor, start: float, end: float, changes: list[Change]) -> Tensor:
        """The state at `end`. It also pauses wherever an input has a kink."""
        zero, now = torch.zeros_like(state), state.new_tensor(start)
        kinks = {time for knots in self.series.inputs.values() for time in knots.times}
        pauses = (Change(state.new_tensor(it), 0, zero, zero) for it in kinks if start < it < end)
        infusions, last = zero, Change(state.new_tensor(end), -1, zero, zero)
        for change in [*sorted([*changes, *pauses], key=lambda it: it.time.item()), last]:
            state = self._flow(state, infusions, now, change.time) + change.states
            infusions, now = infusions + change.infusions, change.time
        return state

    def _flow(self, state: Tensor, infusions: Tensor, start: Tensor, end: Tensor) -> Tensor:
        """Solves over the share of the way from `start` to `end`, so that both have a gradient."""

        def rates(share: Tensor, states: Tensor) -> Tensor:
            time = start + share.clamp(max=1 - 1e-12) * (end - start)
            named = dict(zip(self.model.states, states.unbind(1), strict=True))
            found = (self.value(it.rate, time, named) for it in self.model.states.values())
            slopes = torch.stack([rate.expand(len(states)) for rate in found], dim=1)
            return (end - start) * (slopes + infusions)

        solver = self.model.solver
        method = "rodas5p" if solver.method == "rodas5p" else "tsit5"
        rtol, atol = solver.rtol, min(map(self.model.tolerance, self.model.states))
        if not (end > start or end.requires_grad or start.requires_grad):
            return state
        return solve(
            rates, state[None], [0, 1], method=method, rtol=rtol, atol=atol, max_steps=MAX_STEPS
        ).ys[-1, 0]
