"""Markov kernels and step-size schedules, usable alone on any PyTorch model."""

from bnode.samplers.mcmc.mclmc import MCLMC
from bnode.samplers.optimisers import SGD, Adam
from bnode.samplers.sampler import Sampler, StochasticGradient
from bnode.samplers.schedules import (
    ConstantSchedule,
    CosineSchedule,
    CyclicalSchedule,
    PolynomialSchedule,
)
from bnode.samplers.sgmcmc.baoa import BAOA
from bnode.samplers.sgmcmc.psgld import PSGLD
from bnode.samplers.sgmcmc.sghmc import SGHMC
from bnode.samplers.sgmcmc.sgld import SGLD
from bnode.samplers.sgmcmc.sgld_legacy import LegacySGLD
from bnode.samplers.sgmcmc.sgnht import SGNHT
from bnode.samplers.target import Target
from bnode.samplers.weights import FlatWeights

__all__ = [
    "BAOA",
    "MCLMC",
    "PSGLD",
    "SGD",
    "SGHMC",
    "SGLD",
    "SGNHT",
    "Adam",
    "ConstantSchedule",
    "CosineSchedule",
    "CyclicalSchedule",
    "FlatWeights",
    "LegacySGLD",
    "PolynomialSchedule",
    "Sampler",
    "StochasticGradient",
    "Target",
]
