"""CUDA graph capture, during which nothing can be read back from the device."""

import torch
from torch import Tensor


def is_capturing(state: Tensor) -> bool:
    return state.is_cuda and torch.cuda.is_current_stream_capturing()
