"""Why a job or one of its steps failed, in its user's terms."""

from bnode.solvers import SolverError


class JobError(RuntimeError):
    """A failure whose message names the cause and the fix."""


class DivergedError(JobError):
    """A chain that cannot go on with these settings, and would fail again if it were resumed."""


class FailedSolveError(JobError):
    """The same, where it was the solver that gave up."""


class StepError(RuntimeError):
    """A step that a chain could not take. It was not applied."""

    def __init__(self, chain: int, cause: SolverError | str) -> None:
        self.chain, self.cause = chain, cause
        self.symptom = cause if isinstance(cause, str) else f"the solve in {cause.layer} failed"
        super().__init__(self.symptom)
