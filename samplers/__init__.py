"""Markov kernels and step-size schedules, usable alone on any PyTorch model."""

from bnode.samplers.optimisers import SGD, Adam
from bnode.samplers.schedules import ConstantSchedule, CosineSchedule, PolynomialSchedule
from bnode.samplers.sgld import SGLD
from bnode.samplers.sgld_legacy import LegacySGLD
from bnode.samplers.target import Target
from bnode.samplers.weights import FlatWeights

__all__ = [
    "SGD",
    "SGLD",
    "Adam",
    "ConstantSchedule",
    "CosineSchedule",
    "FlatWeights",
    "LegacySGLD",
    "PolynomialSchedule",
    "Target",
]
