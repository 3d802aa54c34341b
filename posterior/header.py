"""The safetensors header, written ahead of tensors that are never all in memory.

The safetensors library reads these files, but it writes only what it is handed whole.
"""

import json
import math
import struct

from bnode.spec.dataset import Shape

VALUE_BYTES = 4
ALIGNMENT = 8


def safetensors_header(shapes: dict[str, Shape], metadata: dict[str, str]) -> bytes:
    """For little-endian float32 tensors that follow it in the order of `shapes`."""
    entries: dict[str, object] = {"__metadata__": metadata}
    start = 0
    for name, shape in shapes.items():
        stop = start + VALUE_BYTES * math.prod(shape)
        entries[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start, stop]}
        start = stop
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % ALIGNMENT)
    return struct.pack("<Q", len(text)) + text
