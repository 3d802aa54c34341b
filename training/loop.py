"""The step loop. It is the same on every device."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bnode.spec.network.job import JobSpec
from bnode.training.chains.graph import GraphChains
from bnode.training.chains.interruption import BrokenOffError
from bnode.training.chains.launchers import Launcher
from bnode.training.failures import StepError
from bnode.training.monitoring.leaks import LeakWatch
from bnode.training.monitoring.meter import Meter
from bnode.training.monitoring.validation import Monitor
from bnode.training.observer import Columns, Observer
from bnode.training.recovery import Recovery
from bnode.training.writing.writer import DrawWriter

# Long enough to hide the wait at a round's end, short enough for live progress and a quick cancel.
ROUND_SECONDS = 0.2


@dataclass
class Loop:
    spec: JobSpec
    lockstep: GraphChains
    launcher: Launcher
    meter: Meter
    monitors: Sequence[Monitor]
    leak_watches: Sequence[LeakWatch]
    outbox: DrawWriter
    observer: Observer
    step_seconds: float = float("inf")

    def run(self) -> None:
        """Runs the chains to the job's last step, or until the observer asks them to stop."""
        recovery = Recovery(self.spec, self.lockstep, self.outbox, self.observer)
        while self.lockstep.done < self.spec.run.steps and not self.observer.should_stop():
            try:
                self._take(*self._plan_round(recovery.next_snapshot))
            except StepError as error:
                recovery.go_back(error)
                self.launcher.reset()
            except BrokenOffError:
                return recovery.finish(within_step=True)
            else:
                recovery.after_round()
        return recovery.finish(within_step=False)

    def _take(self, steps: range, kept: Sequence[int]) -> None:
        self.lockstep.begin_round(steps)
        for step in steps:
            self.launcher.launch()
            if step in kept:
                draws = map(Monitor.with_fitted_noise, self.monitors, self.lockstep.draws())
                self.outbox.stage(step, list(draws))
            for monitor in self.monitors:
                monitor.after(step)
            self.meter.read()
        ahead = range(steps.stop, self.spec.run.steps + 1)
        self.lockstep.look_ahead(ahead[: self.launcher.max_round_steps])
        self.meter.read_round()
        metrics = self.lockstep.end_round()

        applied = range(steps.start, self.lockstep.done + 1)
        metrics |= self._readings(applied)
        if applied:
            self.observer.steps_taken(steps.start, metrics)
            self.step_seconds = metrics["step_seconds"].mean()
        self.outbox.release(self.lockstep.done)
        self.launcher.settle(len(applied))

    def _plan_round(self, next_snapshot: int) -> tuple[range, Sequence[int]]:
        """Its steps, and those of them that are kept."""
        done, kept = self.lockstep.done, self.spec.kept_steps
        length = min(self.launcher.max_round_steps, 1 + int(ROUND_SECONDS / self.step_seconds))
        last = min(done + length, next_snapshot, self.lockstep.adapt())
        due = kept[
            bisect_right(kept, max(done, self.outbox.stored_step)) : bisect_right(kept, last)
        ]
        if len(due) > self.outbox.room:
            last = due[self.outbox.room] - 1
        return range(done + 1, last + 1), due

    def _readings(self, steps: range) -> Columns:
        """The meter's are of the whole job, so every chain shows the same."""
        shape, scores = (len(self.monitors), len(steps)), [m.collect(steps) for m in self.monitors]
        readings = self.meter.collect(len(steps))
        for watch in self.leak_watches:
            watch.note(readings)
        shared = {name: np.broadcast_to(column, shape) for name, column in readings.items()}
        return shared | {name: np.stack([each[name] for each in scores]) for name in scores[0]}
