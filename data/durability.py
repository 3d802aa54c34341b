"""Makes what was written outlast a loss of power."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def opened(path: Path) -> Iterator[int]:
    """A descriptor for a file or, unlike with `open`, a folder."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def sync(path: Path) -> None:
    """Writes a file or a folder to the disk. A rename is safe once its folder is synced."""
    with opened(path) as descriptor:
        os.fsync(descriptor)
