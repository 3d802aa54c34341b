"""Keeps the states that a job can go back to: after a divergence, or after its process has died."""

import time

from bnode.spec.network.job import JobSpec
from bnode.training.chains.graph import GraphChains, Snapshot
from bnode.training.checkpoints import encode
from bnode.training.failures import StepError, describe_divergence, explain_failed_step
from bnode.training.observer import Divergence, Observer
from bnode.training.writing.writer import DrawWriter

# The state just before a failure is already far gone. So a snapshot is taken every so many steps,
# and counts as good once the chains have lived to see the next.
SNAPSHOT_STEPS = 64
# A snapshot ends a round, and a GPU idles between rounds.
GPU_SNAPSHOT_STEPS = 256
MAX_HALVINGS = 3


class Recovery:
    def __init__(
        self, spec: JobSpec, lockstep: GraphChains, outbox: DrawWriter, observer: Observer
    ) -> None:
        self._spec, self._lockstep, self._outbox, self._observer = spec, lockstep, outbox, observer
        self._interval = GPU_SNAPSHOT_STEPS if lockstep.device.type == "cuda" else SNAPSHOT_STEPS
        self._good = self._newest = lockstep.snapshot()
        self._saved_at, self._to_save = time.monotonic(), False

    @property
    def next_snapshot(self) -> int:
        """A round must end on this step."""
        return (self._newest.step // self._interval + 1) * self._interval

    def after_round(self) -> None:
        if self._lockstep.done < self.next_snapshot:
            return
        self._good, self._newest = self._newest, self._lockstep.snapshot()
        self._outbox.confirm(self._good.step)
        if self._to_save:
            self._save(self._good)
        self._to_save = time.monotonic() - self._saved_at >= self._spec.run.checkpoint_seconds
        if self._to_save:
            self._outbox.flush()  # So that no shard holds draws from both sides of a checkpoint.

    def go_back(self, error: StepError) -> None:
        """Halves that chain's step size, or raises a JobError. The others retrace their steps."""
        step, chain = self._lockstep.done + 1, self._lockstep.chains[error.chain]
        self._outbox.discard_after(self._good.step)
        # Before the first update, the step size cannot be what went wrong.
        if step == 1 or chain.halvings == MAX_HALVINGS:
            reached = chain.position, chain.halvings
            raise explain_failed_step(self._spec, step, error, *reached) from error
        self._lockstep.restore(self._good)
        chain.halvings += 1
        for block in chain.blocks:
            block.forget_solves()
        self._good = self._newest = self._lockstep.snapshot()
        self._to_save = False
        divergence = Divergence(error.chain, step, self._good.step, error.symptom, chain.halvings)
        self._observer.diverged(divergence)
        self._observer.warn(describe_divergence(self._spec, divergence))

    def finish(self, *, within_step: bool) -> None:
        """Saves the present state or, if a step was broken off, the last one that was whole."""
        self._outbox.flush()
        self._outbox.confirm(self._lockstep.done)
        self._save(self._newest if within_step else self._lockstep.snapshot())

    def _save(self, snapshot: Snapshot) -> None:
        self._outbox.then(lambda: self._observer.checkpoint_taken(snapshot.step, encode(snapshot)))
        self._saved_at = time.monotonic()
