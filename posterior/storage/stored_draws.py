"""The shards of one job that exist at one moment."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import PlainSerializer, PlainValidator, SerializeAsAny

from bnode.posterior.storage.manifest import DrawLayout
from bnode.posterior.storage.reading import ShardSpans, check_shards, read_each
from bnode.posterior.storage.shards import Draw, Shard
from bnode.posterior.stores import Store, open_store

BATCH_BYTES = 16 << 20


@dataclass(frozen=True)
class StoredDraws:
    """A job's draws so far. `count`, and every range of draws, counts those of one chain."""

    store: Annotated[Store, PlainValidator(open_store), PlainSerializer(lambda store: store.url)]
    """In JSON the store is its URL, which holds no credentials."""
    manifest: SerializeAsAny[DrawLayout]
    shards: Sequence[Shard]
    """In the order of their draws."""

    @property
    def count(self) -> int:
        return sum(len(shard.steps) for shard in self.shards)

    def steps(self) -> list[int]:
        return [step for shard in self.shards for step in shard.steps]

    def holding(self, draws: range) -> list[tuple[Shard, range]]:
        """The shards that have some of `draws`, with their positions in each."""
        return [(shard, indices) for shard in self.shards if (indices := shard.select(draws))]

    def check(self, draws: range) -> None:
        """Raises a DamagedShardError now for any damage to these draws that is quick to find."""
        check_shards(self.store, [shard for shard, _ in self.holding(draws)])

    def read(self, draws: range, chains: Sequence[int] | None = None) -> Iterator[Draw]:
        """The draws one at a time, chain after chain, of the given chains or else of all."""
        size = max(1, BATCH_BYTES // self.manifest.draw_bytes)
        columns, held = self.manifest.columns(), self.holding(draws)
        batches = [
            (shard, chain, indices[start : start + size])
            for chain in chains or range(self.manifest.chains)
            for shard, indices in held
            for start in range(0, len(indices), size)
        ]

        def spans_of(shard: Shard, chain: int, indices: range) -> ShardSpans:
            located = (shard.locate(self.manifest, c, chain, indices) for c in columns.values())
            return shard, (span for spans in located for span in spans)

        for content in read_each(self.store, (spans_of(*batch) for batch in batches)):
            values = np.frombuffer(content, self.manifest.dtype)
            count = len(values) // self.manifest.parameter_count
            arrays = {
                name: values[count * columns[name].start : count * columns[name].stop].reshape(
                    count, *shape
                )
                for name, shape in self.manifest.parameters.items()
            }
            for index in range(count):
                yield {name: array[index, ...] for name, array in arrays.items()}
