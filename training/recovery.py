"""Keeps the states that a job can go back to: after a divergence, or after its process has died.

The state just before a divergence is already far gone. So snapshots are taken some steps apart,
and each counts as good once the chains have lived to see the next.
"""

import time

from bnode.training.chains.chains import Chains
from bnode.training.checkpoints import State, encode
from bnode.training.failures import StepError
from bnode.training.observer import Observer
from bnode.training.writing.writer import DrawWriter


class Recovery:
    def __init__(
        self, chains: Chains, writer: DrawWriter, observer: Observer, checkpoint_seconds: float
    ) -> None:
        self._chains, self._writer, self._observer = chains, writer, observer
        self._checkpoint_seconds, self._saved_at = checkpoint_seconds, time.monotonic()
        self._good = self._newest = chains.state_dict()
        self._saves_newest = False

    @property
    def next_snapshot(self) -> int | None:
        """The step on which a round must end. None if every round ends with a snapshot."""
        interval = self._chains.snapshot_steps
        return interval and (int(self._newest["step"]) // interval + 1) * interval

    def after_round(self) -> None:
        if self._chains.done < (self.next_snapshot or 0):
            return
        self._good, self._newest = self._newest, self._chains.state_dict()
        self._writer.confirm(int(self._good["step"]))
        if self._saves_newest:
            self._save(self._good)
        self._saves_newest = time.monotonic() - self._saved_at >= self._checkpoint_seconds
        if self._saves_newest:
            self._writer.flush()  # So that no shard holds draws from both sides of a checkpoint.

    def go_back(self, error: StepError) -> None:
        """Takes all chains back to the good state, and drops their draws since."""
        self._writer.discard_after(int(self._good["step"]))
        divergence = self._chains.go_back(error, self._good)
        self._good = self._newest = self._chains.state_dict()
        self._saves_newest = False
        self._observer.diverged(divergence)

    def finish(self, *, within_step: bool) -> None:
        """Saves the present state or, if a step was broken off, the last one that was whole."""
        self._writer.flush()
        self._writer.confirm(self._chains.done)
        self._save(self._newest if within_step else self._chains.state_dict())

    def _save(self, state: State) -> None:
        step, device = int(state["step"]), self._chains.device
        self._writer.then(lambda: self._observer.checkpoint_taken(step, encode(state, device)))
        self._saved_at = time.monotonic()
