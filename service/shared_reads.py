"""Lets callers who want the same thing at about the same time share one reading of it.

It is no cache. A caller only ever gets a reading that began after it asked, so it sees whatever it
had written before.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable

# Between two readings of one thing. However many poll for it, the rest of the time is free.
PAUSE_SECONDS = 0.03


class SharedReads:
    """Only the event loop may use it."""

    def __init__(self) -> None:
        self._waiting: dict[Hashable, asyncio.Task[bytes]] = {}
        self._just_read: set[Hashable] = set()

    async def get(self, key: Hashable, read: Callable[[], Awaitable[bytes]]) -> bytes:
        if key not in self._waiting:
            self._waiting[key] = asyncio.create_task(self._read(key, read))
        return await asyncio.shield(self._waiting[key])

    async def _read(self, key: Hashable, read: Callable[[], Awaitable[bytes]]) -> bytes:
        if key in self._just_read:
            await asyncio.sleep(PAUSE_SECONDS)
        del self._waiting[key]
        found = await read()
        self._just_read.add(key)
        asyncio.get_running_loop().call_later(PAUSE_SECONDS, self._just_read.discard, key)
        return found
