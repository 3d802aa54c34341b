"""Reads scattered bytes of shards in few requests, several at a time, and in bounded memory."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import groupby
from operator import itemgetter

from bnode.posterior.storage.integrity import read_blocks
from bnode.posterior.storage.shards import BLOCK_BYTES, Shard
from bnode.posterior.stores import Store

REQUEST_BYTES = 2 << 20
# Reading over a gap of this size costs less than asking again.
GAP_BYTES = 256 << 10
REQUESTS_AHEAD = 8

Order = tuple[Shard, Iterable[range]]
"""Spans of a shard's bytes. They take the fewest requests if they rise."""


def fetch(store: Store, orders: Iterable[Order]) -> Iterator[bytes]:
    """The spans' bytes, end to end."""
    return map(itemgetter(1), _fetch_numbered(store, orders))


def fetch_each(store: Store, orders: Iterable[Order]) -> Iterator[bytearray]:
    """All the bytes of one order after another. No order may be for nothing."""
    for _, parts in groupby(_fetch_numbered(store, orders), itemgetter(0)):
        content = bytearray()
        for _, part in parts:
            content += part
        yield content


def _fetch_numbered(store: Store, orders: Iterable[Order]) -> Iterator[tuple[int, bytes]]:
    def request(number: int, shard: Shard, spans: list[range]) -> tuple[int, bytes]:
        blocks = range(spans[0].start // BLOCK_BYTES, -(-spans[-1].stop // BLOCK_BYTES))
        content, offset = memoryview(read_blocks(store, shard, blocks)), blocks.start * BLOCK_BYTES
        return number, b"".join(content[s.start - offset : s.stop - offset] for s in spans)

    pool, ahead = ThreadPoolExecutor(REQUESTS_AHEAD, "fetch"), deque[Future[tuple[int, bytes]]]()
    try:
        for number, (shard, spans) in enumerate(orders):
            for nearby in _group(spans):
                ahead.append(pool.submit(request, number, shard, nearby))
                if len(ahead) == REQUESTS_AHEAD:
                    yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _group(spans: Iterable[range]) -> Iterator[list[range]]:
    """Cut and gathered into what one request each can bring."""
    nearby: list[range] = []
    for span in spans:
        for start in range(0, len(span), REQUEST_BYTES):
            part = span[start : start + REQUEST_BYTES]
            if nearby and not (
                0 <= part.start - nearby[-1].stop <= GAP_BYTES
                and part.stop - nearby[0].start <= REQUEST_BYTES
            ):
                yield nearby
                nearby = []
            nearby.append(part)
    if nearby:
        yield nearby
