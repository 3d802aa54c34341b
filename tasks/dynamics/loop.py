"""The step loop of a dynamics job. Its chains meet after each round, at the same step."""

import time
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import psutil
from numpy.typing import NDArray

from bnode.spec.dynamics.job import SeriesSpec
from bnode.tasks.dynamics import checkpoints
from bnode.tasks.dynamics.sampling.chain import Chain, Metrics
from bnode.training.chains.pool import ChainPool
from bnode.training.observer import Observer
from bnode.training.writing.pending import PendingShards

# Long enough that chains seldom wait for each other, short enough for a quick cancel.
ROUND_SECONDS = 0.4
MAX_ROUND_STEPS = 1024
SHARD_SECONDS, SHARD_BYTES = 2.0, 16 << 20

Draws = NDArray[np.float64]


class Walk(NamedTuple):
    """What one chain did in a round. If a step failed, it holds the steps before that one."""

    metrics: list[Metrics]
    draws: list[Draws]
    failure: Exception | None


@dataclass
class Loop:
    spec: SeriesSpec
    chains: Sequence[Chain]
    crew: ChainPool
    quarantine: PendingShards
    observer: Observer
    after_shard: Callable[[int], None]
    """Is told the steps that are done."""
    done: int = 0
    _waiting: dict[int, Draws] = field(default_factory=dict)
    """By step, each shaped [chain, flat]."""

    def run(self) -> None:
        """Runs the chains to the job's last step, or until the observer asks them to stop."""
        length, stored_at = 1, (saved_at := time.monotonic())
        draw_bytes = sum(chain.position.nbytes for chain in self.chains)
        room = max(1, SHARD_BYTES // draw_bytes)
        while self.done < self.spec.run.steps and not self.observer.should_stop():
            started = time.monotonic()
            try:
                self._take(range(self.done + 1, min(self.done + length, self.spec.run.steps) + 1))
            except Exception:
                self._store()  # With no checkpoint, as the chains are now at different steps.
                raise
            now = time.monotonic()
            paced = 1 + int(length * ROUND_SECONDS / (now - started))
            length = min(paced, 2 * length, MAX_ROUND_STEPS, room * self.spec.run.thin)
            if now - saved_at >= self.spec.run.checkpoint_seconds:
                self._save()
                saved_at = now
            if now - stored_at >= SHARD_SECONDS or len(self._waiting) >= room:
                self._store()
                self.after_shard(self.done)
                stored_at = now
        self._save()

    def _take(self, steps: range) -> None:
        started = time.perf_counter()
        announced, kept = self.quarantine.announced, self.spec.kept_steps
        # An earlier attempt may have stored draws from beyond its last checkpoint.
        after = max(self.done, announced[-1].steps[-1] if announced else 0)
        due = kept[bisect_right(kept, after) : bisect_right(kept, steps[-1])]
        walks = self.crew.each(partial(_walk, steps, set(due)), self.chains)
        shortest = min(walks, key=lambda walk: len(walk.metrics))
        if taken := len(shortest.metrics):
            for index, step in enumerate(due[: len(shortest.draws)]):
                self._waiting[step] = np.stack([walk.draws[index] for walk in walks])
            self.done += taken
            seconds = time.perf_counter() - started
            self._report(steps.start, [walk.metrics[:taken] for walk in walks], seconds)
        if shortest.failure:
            raise shortest.failure

    def _report(self, first_step: int, rows: list[list[Metrics]], seconds: float) -> None:
        metrics = {
            name: np.array([[row[name] for row in chain] for chain in rows], np.float64)
            for name in rows[0][0]
        }
        of_the_job = {
            "step_seconds": seconds / len(rows[0]),
            "host_rss_bytes": psutil.Process().memory_info().rss,
        }
        metrics |= {name: np.full_like(metrics["loss"], it) for name, it in of_the_job.items()}
        self.observer.steps_taken(first_step, metrics)

    def _store(self) -> None:
        if self._waiting:
            self.quarantine.admit(
                list(self._waiting), np.stack(list(self._waiting.values()), axis=1)
            )
            self.quarantine.clear(self.done)
            self._waiting = {}

    def _save(self) -> None:
        self._store()
        self.observer.checkpoint_taken(self.done, checkpoints.encode(self.done, self.chains))


def _walk(steps: range, due: set[int], chain: Chain) -> Walk:
    metrics, draws = list[Metrics](), list[Draws]()
    try:
        for step in steps:
            measured = chain.step(step)
            if step in due:
                draws.append(chain.target.draw(chain.position))
            metrics.append(measured)
    except Exception as failure:  # It is raised again once the draws before it are safe.
        return Walk(metrics, draws, failure)
    return Walk(metrics, draws, None)
