"""Small IDX files, written without the reader's help."""

import gzip
import struct

import numpy as np

from bnode.data.builtin.mnist import FILES


def idx_bytes(values):
    header = struct.pack(f">4B{values.ndim}I", 0, 0, 8, values.ndim, *values.shape)
    return header + values.astype(np.uint8).tobytes()


def write_mnist(folder, spell=lambda name: name):
    """100 training and 20 test images. Gives the four arrays."""
    random = np.random.default_rng(0)
    arrays = [
        part
        for count in (100, 20)
        for part in (random.integers(256, size=(count, 6, 5)), np.arange(count) % 10)
    ]
    folder.mkdir(parents=True, exist_ok=True)
    for name, values in zip(map(spell, FILES), arrays, strict=True):
        content = idx_bytes(values)
        (folder / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return arrays
