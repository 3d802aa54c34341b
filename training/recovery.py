"""Takes a job back to its last good state when a chain diverges."""

from bnode.spec.job import JobSpec
from bnode.training.failures import StepError, describe_divergence, explain_failed_step
from bnode.training.lockstep import Lockstep
from bnode.training.observer import Divergence, Observer
from bnode.training.outbox import Outbox

# The state just before a failure is already far gone. So a snapshot is taken every so many steps,
# and counts as good once the chains have lived to see the next.
SNAPSHOT_STEPS = 64
MAX_HALVINGS = 3


class Recovery:
    def __init__(
        self, spec: JobSpec, lockstep: Lockstep, outbox: Outbox, observer: Observer
    ) -> None:
        self._spec, self._lockstep, self._outbox, self._observer = spec, lockstep, outbox, observer
        self._good = self._newest = lockstep.snapshot()

    @property
    def next_snapshot(self) -> int:
        """A round must end on this step."""
        return self._newest.step + SNAPSHOT_STEPS

    def after_round(self) -> None:
        if self._lockstep.done == self.next_snapshot:
            self._good, self._newest = self._newest, self._lockstep.snapshot()
            self._outbox.confirm(self._good.step)

    def go_back(self, error: StepError) -> None:
        """Halves that chain's step size, or raises a JobError. The others retrace their steps."""
        step, chain = self._lockstep.done + 1, self._lockstep.chains[error.chain]
        self._outbox.discard_after(self._good.step)
        # Before the first update, the step size cannot be what went wrong.
        if step == 1 or chain.halvings == MAX_HALVINGS:
            reached = chain.position, chain.halvings
            raise explain_failed_step(self._spec, step, error, *reached) from error
        divergence = Divergence(error.chain, step, self._good.step, error.symptom)
        self._lockstep.restore(self._good)
        self._newest = self._good
        chain.halvings += 1
        for block in chain.blocks:
            block.forget_solves()
        self._observer.diverged(divergence)
        self._observer.warn(describe_divergence(self._spec, divergence))
