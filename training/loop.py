"""The step loop. It is the same for every kind of job, and on every device."""

import math
import time
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from bnode.posterior.report.inputs import StoppedError
from bnode.posterior.storage.manifest import DrawLayout
from bnode.posterior.storage.shards import Shard
from bnode.posterior.storage.stored_draws import StoredDraws
from bnode.posterior.stores import Store
from bnode.spec.extension import next_ending
from bnode.spec.job import BaseSpec
from bnode.spec.run_length import OVERRUN_WARNING
from bnode.training import checkpoints
from bnode.training.chains.chains import Chains, Keep
from bnode.training.failures import StepError
from bnode.training.monitoring.leaks import watch_for_leaks
from bnode.training.observer import Observer
from bnode.training.recovery import Recovery
from bnode.training.writing.pending import PendingShards
from bnode.training.writing.writer import DrawWriter

# Long enough to hide the wait at a round's end, short enough for live progress and a quick cancel.
ROUND_SECONDS = 0.4
MEASURING_SECONDS = 1.0
SETTLING_ROUNDS = 12


@dataclass(frozen=True)
class Resumption:
    """What a job's earlier attempts left. By default nothing, as for its first."""

    attempt: int = 1
    shards: Sequence[Shard] = ()
    """They may reach past the checkpoint. Those steps are taken again, but not stored again."""
    checkpoint: bytes | None = None


class LocalObserver(Observer):
    """Remembers what a run in this process has left, so that a longer one can go on from there."""

    earlier = Resumption()

    def shards_written(self, *shards: Shard) -> None:
        self.earlier = replace(self.earlier, shards=[*self.earlier.shards, *shards])

    def checkpoint_taken(self, step: int, checkpoint: bytes) -> None:
        self.earlier = replace(self.earlier, checkpoint=checkpoint)


def run_chains(
    chains: Chains,
    spec: BaseSpec,
    manifest: DrawLayout,
    store: Store,
    observer: Observer,
    earlier: Resumption,
    deadline: float = math.inf,
) -> StoredDraws:
    """Runs the chains to the run's last step, and gives their draws.

    Once `time.monotonic()` passes the `deadline`, it ends as soon as there is enough to report on.
    It raises a StoppedError if the observer asks it to stop. Whether it ends, is stopped or fails,
    every good draw kept until then is in `store`, and the observer has been told of it.
    """
    if earlier.checkpoint:
        _resume(chains, earlier.checkpoint, observer)
    else:
        chains.start()
    pending = PendingShards(
        store, manifest, observer.shards_written, earlier.attempt, earlier.shards
    )
    with closing(DrawWriter(pending, manifest, chains.device, len(spec.kept_steps))) as writer:
        Loop(chains, spec, writer, observer).run(deadline)
    if observer.should_stop():
        raise StoppedError
    return StoredDraws(store, manifest, pending.announced)


class Loop:
    def __init__(
        self, chains: Chains, spec: BaseSpec, writer: DrawWriter, observer: Observer
    ) -> None:
        self._chains, self._writer, self._observer = chains, writer, observer
        self._spec, self._last_step, self._kept_steps = spec, spec.run.steps, spec.kept_steps
        self._recovery = Recovery(chains, writer, observer, spec.run.checkpoint_seconds)
        limits = spec.run.memory_limit_bytes, writer.buffer_bytes, chains.max_round_steps
        self._leak_watches = watch_for_leaks(chains.device, *limits, observer.warn)
        self._step_seconds, self._measured_at = math.inf, time.monotonic()
        self._rounds = 0

    def run(self, deadline: float) -> None:
        while self._chains.done < self._last_step and not self._observer.should_stop():
            try:
                self._take_round()
            except StepError as error:
                self._recovery.go_back(error)
            except StoppedError:
                return self._recovery.finish(within_step=True)
            else:
                self._recovery.after_round()
                self._mind(deadline)
        return self._recovery.finish(within_step=False)

    def _mind(self, deadline: float) -> None:
        """The rounds that a job takes first are its slowest, so those give no warning."""
        done, left = self._chains.done, deadline - time.monotonic()
        if left == math.inf:
            return
        ending = next_ending(self._spec, max(done, self._writer.stored_step))
        if left <= 0:
            self._last_step = min(self._last_step, ending)
        self._rounds += 1
        if self._rounds == SETTLING_ROUNDS and (ending - done) * self._step_seconds > 2 * max(
            left, 1
        ):
            self._observer.warn(OVERRUN_WARNING)

    def _take_round(self) -> None:
        steps, kept = self._plan_round()
        metrics, failure = self._chains.advance(steps, Keep(kept, self._writer.stage))
        if metrics:
            self._observer.steps_taken(steps.start, metrics)
            self._step_seconds = metrics["step_seconds"].mean()
            for watch in self._leak_watches:
                watch.note(metrics)
        self._writer.release(self._chains.done)
        if failure:
            raise failure
        if time.monotonic() - self._measured_at >= MEASURING_SECONDS:
            self._observer.measured(self._chains.report_inputs(final=False))
            self._measured_at = time.monotonic()

    def _plan_round(self) -> tuple[range, set[int]]:
        """The most steps that the next round may take, and those of them that are kept."""
        done, kept, writer = self._chains.done, self._kept_steps, self._writer
        length = min(self._chains.max_round_steps, 1 + int(ROUND_SECONDS / self._step_seconds))
        last = min(done + length, self._last_step, self._recovery.next_snapshot or self._last_step)
        due = kept[bisect_right(kept, max(done, writer.stored_step)) : bisect_right(kept, last)]
        if len(due) > writer.room:
            last = due[writer.room] - 1
        return range(done + 1, last + 1), set(due)


def _resume(chains: Chains, checkpoint: bytes, observer: Observer) -> None:
    state, device_type = checkpoints.decode(checkpoint)
    if device_type != chains.device.type:
        observer.warn(
            f"After step {int(state['step'])} the job moved from {device_type} to "
            f"{chains.device.type}. Its draws are as valid, but its seed will not repeat them."
        )
        state = checkpoints.move(state, chains.device)
    chains.load_state_dict(state)
