"""Shards that are stored, but that nobody is told of until their draws are known to be good."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from bnode.posterior.manifest import AnyManifest
from bnode.posterior.shards import Encoded, Shard, encode_shard
from bnode.posterior.stored_draws import StoredDraws
from bnode.posterior.stores import Store, StoreError
from bnode.training.checkpoints import Resumption
from bnode.training.failures import explain_failed_write


class Quarantine:
    def __init__(
        self,
        store: Store,
        manifest: AnyManifest,
        announce: Callable[[Shard], None],
        earlier: Resumption,
    ) -> None:
        self._store, self._manifest, self._announce = store, manifest, announce
        self._held: deque[Shard] = deque()
        self._attempt, self.announced = earlier.attempt, list(earlier.shards)

    def admit(self, steps: list[int], draws: np.typing.NDArray[np.float32]) -> None:
        """Writes `draws`, shaped [chain, draw, flat], as the next shard."""
        self.admit_encoded(encode_shard(self._manifest, steps, draws))

    def admit_encoded(self, encoded: Encoded) -> None:
        last = next(reversed(self._held or self.announced), None)
        first_draw = last.first_draw + len(last.steps) if last else 0
        try:
            shard = encoded.write(self._store, first_draw, self._attempt)
        except StoreError as error:
            raise explain_failed_write(encoded.steps[0], error) from error
        self._held.append(shard)

    def clear(self, good_step: float) -> None:
        while self._held and self._held[0].steps[-1] <= good_step:
            self._announce(self._held[0])
            self.announced.append(self._held.popleft())

    def discard_after(self, good_step: int) -> None:
        # All are let go first, so that none is announced if the store fails half-way.
        spoilt = [shard for shard in self._held if shard.steps[-1] > good_step]
        self._held = deque(shard for shard in self._held if shard.steps[-1] <= good_step)
        if spoilt and spoilt[0].steps[0] <= good_step:
            self._shorten(spoilt.pop(0), good_step)
        with suppress(StoreError):  # What is left is an orphan, and is swept.
            self._store.delete([shard.file_name for shard in spoilt])

    def _shorten(self, shard: Shard, good_step: int) -> None:
        steps = [step for step in shard.steps if step <= good_step]
        good = range(shard.first_draw, shard.first_draw + len(steps))
        draws = StoredDraws(self._store, self._manifest, [shard]).read(good)
        flat = np.array([np.concatenate(list(draw.values()), axis=None) for draw in draws])
        self.admit(steps, flat.reshape(self._manifest.chains, len(steps), -1))
