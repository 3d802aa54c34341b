"""Shards that are stored, but that nobody is told of until their draws are known to be good."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import numpy as np

from bnode.posterior.storage.manifest import DrawLayout
from bnode.posterior.storage.shards import Encoded, Shard, encode_shard
from bnode.posterior.storage.stored_draws import StoredDraws
from bnode.posterior.stores import Store, StoreError
from bnode.training.failures import JobError


class PendingShards:
    """Shards may be written in any order, by several threads. They are announced in order."""

    def __init__(
        self,
        store: Store,
        manifest: DrawLayout,
        announce: Callable[..., None],
        attempt: int = 1,
        announced: Sequence[Shard] = (),
    ) -> None:
        """`announced` are the shards of the job's earlier attempts."""
        self.store, self._manifest, self._announce = store, manifest, announce
        self._held: dict[int, Shard] = {}
        self._attempt, self.announced = attempt, list(announced)
        self._next_draw = _end(self.announced[-1:])

    def reserve(self, count: int) -> int:
        """The number of the first draw of the next shard, which is to hold so many."""
        self._next_draw += count
        return self._next_draw - count

    def write(self, first_draw: int, encoded: Encoded) -> None:
        try:
            self._held[first_draw] = encoded.write(self.store, first_draw, self._attempt)
        except StoreError as error:
            raise JobError(
                f"The draw of step {encoded.steps[0]} could not be stored. {error} The draws "
                "before it are kept: free or repair the store, then resume the job."
            ) from error

    def announce_up_to(self, good_step: float) -> None:
        """All at once, as a commit on a busy disk takes longer than a GPU needs for a shard."""
        if shards := self._next_in_line(good_step):
            self._announce_now(*shards)

    def discard_after(self, good_step: int) -> None:
        """Only while no shard is being written."""
        # All are let go first, so that none is announced if the store fails half-way.
        late = sorted(first for first, shard in self._held.items() if shard.steps[-1] > good_step)
        spoilt = [self._held.pop(first) for first in late]
        self._next_draw = min(late, default=self._next_draw)
        if spoilt and spoilt[0].steps[0] <= good_step:
            self._shorten(spoilt.pop(0), good_step)
        self._delete(spoilt)

    def close(self, good_step: float) -> None:
        """Announces all that it can. What lies beyond a write that failed would leave a gap."""
        for shard in self._next_in_line(good_step):  # Singly, as a quota may have room for some.
            self._announce_now(shard)
        self._delete(self._held.values())

    def _next_in_line(self, good_step: float) -> list[Shard]:
        line, first = [], _end(self.announced[-1:])
        while (shard := self._held.get(first)) and shard.steps[-1] <= good_step:
            line.append(shard)
            first += len(shard.steps)
        return line

    def _announce_now(self, *shards: Shard) -> None:
        self._announce(*shards)
        self.announced += [self._held.pop(shard.first_draw) for shard in shards]

    def _shorten(self, shard: Shard, good_step: int) -> None:
        steps = [step for step in shard.steps if step <= good_step]
        good = range(shard.first_draw, shard.first_draw + len(steps))
        draws = StoredDraws(self.store, self._manifest, [shard]).read(good)
        flat = np.array([np.concatenate(list(draw.values()), axis=None) for draw in draws])
        by_chain = flat.reshape(self._manifest.chains, len(steps), -1)
        self.write(self.reserve(len(steps)), encode_shard(self._manifest, steps, by_chain))

    def _delete(self, shards: Iterable[Shard]) -> None:
        with suppress(StoreError):  # What is left is an orphan, and is swept.
            self.store.delete([shard.file_name for shard in shards])


def _end(shards: list[Shard]) -> int:
    return max((shard.first_draw + len(shard.steps) for shard in shards), default=0)
