"""The IDX files of MNIST and its relatives, plain or gzipped."""

import gzip
import math
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bnode.data.arrays import DataError

GZIP_MAGIC = b"\x1f\x8b"
UNSIGNED_BYTE_MAGIC = b"\x00\x00\x08"
CHUNK_BYTES = 1 << 20


def read_idx_shape(path: Path) -> tuple[int, ...]:
    with _opened(path) as file:
        return _read_header(file)


def read_idx(path: Path) -> NDArray[np.uint8]:
    with _opened(path) as file:
        shape = _read_header(file)
        size, values = math.prod(shape), bytearray()
        # In chunks, so that memory follows what the file holds and not what its header claims.
        while len(values) <= size and (chunk := file.read(CHUNK_BYTES)):
            values += chunk
        if len(values) != size:
            found = "more" if len(values) > size else f"only {len(values)}"
            raise ValueError(f"its header promises {size} values and it holds {found}")
        return np.frombuffer(values, dtype=np.uint8).reshape(shape)


def _read_header(file: BufferedIOBase) -> tuple[int, ...]:
    start = file.read(4)
    if len(start) < 4 or start[:3] != UNSIGNED_BYTE_MAGIC or start[3] == 0:
        raise ValueError("it does not start like an IDX file of bytes")
    sizes = file.read(4 * start[3])
    if len(sizes) < 4 * start[3]:
        raise ValueError("it ends within its header")
    return struct.unpack(f">{start[3]}I", sizes)


@contextmanager
def _opened(path: Path) -> Iterator[BufferedIOBase]:
    """Compression is told by content: browsers often unpack a download and keep its name."""
    try:
        with path.open("rb") as file:
            yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == GZIP_MAGIC else file
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise DataError(
            f"Cannot read {path}: {error}. Replace the file, or delete it to have it downloaded."
        ) from None
