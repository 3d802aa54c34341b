"""The step loop. It is the same on every device."""

from bisect import bisect_right

from bnode.solvers import SolverError
from bnode.spec.job import JobSpec
from bnode.training.chain import Chain
from bnode.training.failures import explain_failed_step
from bnode.training.launcher import Launcher, NonFiniteStepError
from bnode.training.meter import Meter
from bnode.training.monitor import Monitor
from bnode.training.observer import Observer
from bnode.training.outbox import Outbox

# Long enough to hide the wait at a round's end, short enough for live progress and a quick cancel.
ROUND_SECONDS = 0.2


def sample(
    spec: JobSpec,
    chain: Chain,
    launcher: Launcher,
    meter: Meter,
    monitor: Monitor,
    outbox: Outbox,
    observer: Observer,
) -> None:
    """Runs the chain to the job's last step, or until the observer asks it to stop."""
    kept, done, step_seconds = spec.run.kept_steps, 0, ROUND_SECONDS
    try:
        while done < spec.run.steps and not observer.should_stop():
            length = min(launcher.max_round_steps, 1 + int(ROUND_SECONDS / step_seconds))
            first_without_room = kept.start + (bisect_right(kept, done) + outbox.room) * kept.step
            steps = range(done + 1, min(done + length + 1, spec.run.steps + 1, first_without_room))

            chain.begin_round(steps)
            for step in steps:
                launcher.launch()
                if step in kept:
                    outbox.stage(step, chain.position)
                monitor.after(step)
                meter.read()
            meter.read_round()
            metrics = chain.end_round()

            applied = len(metrics["loss"])
            metrics |= meter.collect(applied) | monitor.collect(steps[:applied])
            done += applied
            if applied:
                observer.steps_taken(metrics)
                step_seconds = metrics["step_seconds"].mean()
            outbox.release(done)
            launcher.settle(applied)
    except (SolverError, NonFiniteStepError) as error:
        raise explain_failed_step(spec, done + 1, chain.position, error) from error
