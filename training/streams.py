"""The one CUDA stream on which a process runs its networks.

A graph cannot be captured on the default stream, and cuBLAS keeps tens of megabytes of workspace
for each stream that it has seen. So eager work goes to the capture's stream too.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch


@cache
def work_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@contextmanager
def on_work_stream(device: torch.device) -> Iterator[None]:
    """In order with the current stream's work before it and after it."""
    if device.type != "cuda":
        yield
        return
    outer, stream = torch.cuda.current_stream(device), work_stream(device)
    stream.wait_stream(outer)
    try:
        with torch.cuda.stream(stream):
            yield
    finally:
        outer.wait_stream(stream)
