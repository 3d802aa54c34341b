"""Space that the server holds on the home's disk, and gives up when something else has filled it.

The database can then still record a warning, a cancel, or the delete that makes room.
"""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from bnode.posterior.stores.local import headroom_bytes

BLOCK_BYTES = 64 << 10


class Reserve:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._file: BinaryIO | None = None

    def adjust(self) -> None:
        # Half the store's headroom, so that no shard can take what is given up.
        disk = shutil.disk_usage(self._home)
        size = headroom_bytes(disk.total) // 2
        if disk.free < size // 2:
            self.close()
        elif self._file is None and disk.free > 2 * size:
            self._take(size)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None

    def _take(self, size: int) -> None:
        # With no name, it is in no backup and cannot outlive the server.
        self._file = tempfile.TemporaryFile(dir=self._home, buffering=0)  # noqa: SIM115 (held)
        block = os.urandom(BLOCK_BYTES)  # Zeros would take no space on a disk that compresses.
        with suppress(OSError):
            for _ in range(size // BLOCK_BYTES):
                self._file.write(block)
