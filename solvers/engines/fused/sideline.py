"""A second stream for a backward pass's kernels whose results are read only once it is over."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


class SideStream:
    """Its kernels fill the multiprocessors that those of the current stream leave idle.

    Autograd does not know of it, so it suits only the gradient of a weight that is used once.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream: torch.cuda.Stream | None = None
        self._is_open = False
        self._in_use: list[object] = []

    @contextmanager
    def open(self) -> Iterator[None]:
        """Only within this does it take kernels. What follows waits for them."""
        self._is_open = self._device.type == "cuda"
        try:
            yield
        finally:
            if self._stream and self._in_use:
                torch.cuda.current_stream(self._device).wait_stream(self._stream)
            self._is_open, self._in_use = False, []

    def stream_for(self, arguments: object) -> torch.cuda.Stream:
        """For a kernel that follows all launched so far."""
        current = torch.cuda.current_stream(self._device)
        if not self._is_open:
            return current
        self._stream = self._stream or torch.cuda.Stream(self._device)
        self._stream.wait_stream(current)
        self._in_use.append(arguments)  # Or the allocator would give their memory to another.
        return self._stream
