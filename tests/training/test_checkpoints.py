from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from bnode.training.checkpoints import decode, encode, flatten, unflatten


class Inner(NamedTuple):
    count: int
    momentum: torch.Tensor


@dataclass(frozen=True)
class Outer:
    position: np.ndarray
    step_size: float
    inner: Inner
    absent: None = None


@given(arrays(np.float64, array_shapes()), st.floats(), st.integers(0, 2**62))
def test_any_samplers_state_comes_back_from_a_checkpoint_bit_for_bit(position, step_size, count):
    state = Outer(position.T, step_size, Inner(count, torch.tensor(position).float()))
    stored = encode(flatten(state) | {"step": torch.tensor(7)}, torch.device("cpu"))
    arrays, device = decode(stored)
    found = unflatten(Outer(np.zeros(1), 0.0, Inner(0, torch.zeros(1))), arrays)
    assert (int(arrays["step"]), device, found.inner.count, found.absent) == (7, "cpu", count, None)
    np.testing.assert_array_equal(found.position, position.T, strict=True)
    np.testing.assert_equal(found.step_size, step_size)
    torch.testing.assert_close(
        found.inner.momentum, state.inner.momentum, rtol=0, atol=0, equal_nan=True
    )
