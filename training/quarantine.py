"""Shards that are on disk, but that nobody is told of until their draws are known to be good."""

from collections import deque
from collections.abc import Callable
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from bnode.posterior.manifest import Manifest
from bnode.posterior.shards import Shard, write_shard
from bnode.training.checkpoints import Resumption
from bnode.training.failures import explain_failed_write


class Quarantine:
    def __init__(
        self,
        folder: Path,
        manifest: Manifest,
        announce: Callable[[Shard], None],
        earlier: Resumption,
    ) -> None:
        self._folder, self._manifest, self._announce = folder, manifest, announce
        folder.mkdir(parents=True, exist_ok=True)
        self._held: deque[Shard] = deque()
        self._attempt, self.announced = earlier.attempt, list(earlier.shards)

    def admit(self, steps: list[int], draws: np.typing.NDArray[np.float32]) -> None:
        """Writes `draws`, shaped [chain, draw, flat], as the next shard."""
        last = next(reversed(self._held or self.announced), None)
        first_draw = last.first_draw + len(last.steps) if last else 0
        try:
            shard = write_shard(
                self._folder, self._manifest, first_draw, steps, draws, self._attempt
            )
        except OSError as error:
            raise explain_failed_write(steps[0], error) from error
        self._held.append(shard)

    def clear(self, good_step: float) -> None:
        while self._held and self._held[0].steps[-1] <= good_step:
            self._announce(self._held[0])
            self.announced.append(self._held.popleft())

    def discard_after(self, good_step: int) -> None:
        while self._held and self._held[-1].steps[-1] > good_step:
            shard = self._held.pop()
            path = self._folder / shard.file_name
            if steps := [step for step in shard.steps if step <= good_step]:
                arrays, leading = load_file(path), (self._manifest.chains, len(shard.steps))
                parts = [arrays[name].reshape(*leading, -1) for name in self._manifest.parameters]
                self.admit(steps, np.concatenate(parts, axis=2)[:, : len(steps)])
            else:
                path.unlink()
