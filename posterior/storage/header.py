"""The safetensors header, written ahead of tensors that are never all in memory.

The safetensors library reads these files, but it writes only what it is handed whole.
"""

import json
import math
import struct

import numpy as np

from bnode.spec.dataset import Shape

VALUE_BYTES = 4
"""Of a network's weight."""
ALIGNMENT = 8


def type_name(dtype: np.dtype) -> str:
    """What safetensors calls that type of float."""
    return f"F{8 * dtype.itemsize}"


def safetensors_header(
    shapes: dict[str, Shape], dtype: np.dtype, metadata: dict[str, str]
) -> bytes:
    """For little-endian tensors that follow it in the order of `shapes`."""
    entries: dict[str, object] = {"__metadata__": metadata}
    start = 0
    for name, shape in shapes.items():
        stop = start + dtype.itemsize * math.prod(shape)
        entries[name] = {"dtype": type_name(dtype), "shape": shape, "data_offsets": [start, stop]}
        start = stop
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % ALIGNMENT)
    return struct.pack("<Q", len(text)) + text
