"""The job spec: what may be asked for, its defaults, and whether its shapes fit."""

from bnode.spec.network.layers import CustomLayer

__all__ = ["CustomLayer"]
