"""Which layers the compiled kernels cover. Finding out does not load Numba, which is slow to."""

from torch import nn

from bnode.solvers.dense import DenseField
from bnode.solvers.options import Options

# The slope below zero of each activation that is two straight lines. Such a one's derivative shows
# in its value, and it needs no exponential, which Numba would take one number at a time.
LEAKS = {"none": 1.0, "relu": 0.0, "leaky_relu": 0.01}


def covers(field: nn.Module, options: Options) -> bool:
    """Asking for the torch engine by name keeps it plain."""
    usual = (options.method, options.engine, options.checkpoint) == ("tsit5", "auto", False)
    if not usual or type(field) is not DenseField or field.time_input:
        return False
    return all(name in LEAKS for name in field.activations)
