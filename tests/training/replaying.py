"""The graph launcher on a CPU, with a stand-in that is as strict as a CUDA graph.

Like a graph, it repeats the operations that it saw once, on the same memory and with the same
Python numbers, and it refuses one that reads from the device or brings it data.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from bnode.training.chains.launchers import GraphLauncher

FORBIDDEN = (torch.ops.aten._local_scalar_dense.default, torch.ops.aten.lift_fresh.default)


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self._calls = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        assert operation not in FORBIDDEN, f"a CUDA graph cannot hold {operation}"
        results = operation(*arguments, **options or {})
        self._calls.append((operation, arguments, options or {}, results))
        return results

    @torch.no_grad()
    def replay(self):
        for operation, arguments, options, recorded in self._calls:
            results = operation(*arguments, **options)
            for place, value in zip(tree_leaves(recorded), tree_leaves(results), strict=True):
                if isinstance(place, torch.Tensor) and place.data_ptr() != value.data_ptr():
                    place.copy_(value)


class Offsets:
    """A CPU generator has no offset, but its state serves as one."""

    def __init__(self, generator):
        self.get_offset, self.set_offset = generator.get_state, generator.set_state


class ReplayLauncher(GraphLauncher):
    def __init__(self, group):
        super().__init__(group)
        self._generators, self.captures = list(map(Offsets, self._generators)), 0

    def _capture(self):
        self.captures += 1
        before = self._group.state_dict()
        with Recording() as recording:
            self._group.step()
        self._group.load_state_dict(before)  # A capture runs nothing.
        return recording
